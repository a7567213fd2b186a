import copy
import re
import shutil
from collections import Counter
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
from evaluation_helpers import (
    build_command,
    drop_timings,
    load_masked_config,
    read_json,
    run_benchmark,
)
from helpers import compute_metrics, get_attacked_scenes
from mmdet.apis import inference_detector, init_detector
from mmdet.datasets import BaseDetDataset
from mmdet.registry import DATASETS

from mmdet_sar_adv.attacks import AttackExecutor, AttackResult, build_attack
from mmdet_sar_adv.cli import main
from mmdet_sar_adv.datasets import ImageRecord, SSDDDataset, get_image_records
from mmdet_sar_adv.errors import InputError
from mmdet_sar_adv.evaluation import benchmark
from mmdet_sar_adv.files import lock_directory
from mmdet_sar_adv.victims import Victim, load_config, load_victim


def load_coco_config(detector, dataset_type='CocoDataset', **settings):
    cfg = load_config(detector.config)
    cfg.test_dataloader.dataset = dict(
        type=dataset_type,
        data_root=detector.data,
        ann_file='annotations/test.json',
        data_prefix=dict(img='images/'),
        pipeline=cfg.test_dataloader.dataset.pipeline,
        **settings,
    )
    return cfg


def test_saved_images_reproduce_the_reported_metrics(
    tiny_detector, victim, scenes, clean, tmp_path
):
    options = dict(attacks=['fgsm', 'auto'], eps=[2, 8], steps=3, save_images=True)
    content = run_benchmark(tiny_detector, tmp_path, **options)
    assert read_json(tmp_path / 'results.json') == content
    rows = content['rows']
    expected = [('clean', 0), ('fgsm', 2), ('fgsm', 8), ('auto', 2), ('auto', 8)]
    assert [(row['attack'], row['eps']) for row in rows] == expected
    assert rows[0]['ap'] == pytest.approx(clean['ap'])
    assert rows[4]['ap50'] < rows[3]['ap50'] < rows[0]['ap50']
    for row in rows[1:]:
        images = [cv2.imread(str(tmp_path / row['images'] / f'{s.key}.png')) for s in scenes]
        saved = [replace(s, image=image) for s, image in zip(scenes, images, strict=True)]
        assert compute_metrics(victim, saved)['ap'] == pytest.approx(row['ap'])
        perturbations = np.array(images, int) - [scene.image for scene in scenes]
        assert np.abs(perturbations).max() == row['eps']
        assert row['psnr'] == pytest.approx(10 * np.log10(255**2 / np.square(perturbations).mean()))
    model = init_detector(tiny_detector.config, tiny_detector.checkpoint, 'random', 'cpu')
    upstream = inference_detector(model, scenes[0].image)
    assert np.array_equal(upstream.pred_instances.bboxes, victim.detect(scenes[:1])[0].boxes)


def test_each_distinct_image_is_decoded_and_detected_once(tiny_detector, tmp_path, monkeypatch):
    detected, loaded, detect, load = [], [], Victim.detect, ImageRecord.load

    def run_attack(self, scenes, *_):
        black = [scene.with_image(scene.image * 0) for scene in scenes]
        return [
            AttackResult(
                s, b, candidates=(s.with_image(s.image.copy()), b, s, b), penultimate_image=b
            )
            for s, b in zip(scenes, black, strict=True)
        ]

    monkeypatch.setattr(AttackExecutor, 'run', run_attack)
    monkeypatch.setattr(AttackExecutor, 'get_chunk_size', lambda *_: 8)
    monkeypatch.setattr(Victim, 'detect', lambda v, s: detected.append(len(s)) or detect(v, s))
    monkeypatch.setattr(ImageRecord, 'load', lambda r, *a: loaded.append(r.key) or load(r, *a))
    clean, row = run_benchmark(tiny_detector, tmp_path, device='cpu', save_images=True)['rows']
    assert detected == [1, 1, 12, 8, 4]  # the time estimate, the clean row, the black images
    assert set(Counter(loaded).values()) == {1}
    assert row['stages_ap50'] == [clean['ap50'], 0, clean['ap50'], 0]
    assert row['ap50'] == 0


def test_rows_record_how_the_attack_ran(tiny_detector, tmp_path, monkeypatch):
    def run_attack(self, scenes, *_):
        fields = dict(effective_eps=6.5, shared_channels=False, skipped_stages=('pgd: no loss',))
        return [
            AttackResult(s, s, precision='float32', **fields)
            if s.key == 'scene0'
            else AttackResult(s, s, precision='bfloat16', effective_eps=8)
            for s in scenes
        ]

    monkeypatch.setattr(AttackExecutor, 'run', run_attack)
    expected = dict(
        gradient_precision='bfloat16+float32',
        effective_eps=6.5,
        shared_channels=False,
        skipped_stages=['pgd: no loss'],
    )
    for _ in range(2):  # computed, then cached
        assert (
            run_benchmark(tiny_detector, tmp_path, limit=2)['rows'][1].items() >= expected.items()
        )
    report = (tmp_path / 'report.html').read_text()
    for text in ('bfloat16+float32', '(6.5 after rounding)', 'independently', 'pgd: no loss'):
        assert text in report


def test_auto_is_no_weaker_than_any_of_its_stages(tiny_detector, victim, scenes, tmp_path):
    results = AttackExecutor(build_attack(dict(type='Auto', eps=3, steps=3)), victim).run(scenes)
    stages = [get_attacked_scenes(results), *zip(*(r.candidates for r in results), strict=True)]
    row = run_benchmark(tiny_detector, tmp_path, attacks=['auto'], eps=[3], steps=3)['rows'][1]
    assert row['ap50'] <= min(compute_metrics(victim, stage)['ap50'] for stage in stages)


@pytest.mark.parametrize(
    ('options', 'message'),
    [(dict(seed=1), 'seed'), (dict(steps=2), 'steps'), (dict(limit=3), 'data')],
)
def test_cache_refuses_other_inputs(tiny_detector, tmp_path, options, message):
    defaults = dict(attacks=['pgd'], steps=1, limit=2)
    run_benchmark(tiny_detector, tmp_path, **defaults)
    expected = (tmp_path / 'results.json').read_bytes()
    with pytest.raises(InputError, match=f'made with another {message}'):
        run_benchmark(tiny_detector, tmp_path, **defaults | options)
    assert (tmp_path / 'results.json').read_bytes() == expected


@pytest.mark.parametrize('name', ['results.json', 'results.csv', 'report.html'])
def test_user_files_are_not_overwritten(tiny_detector, tmp_path, name):
    (tmp_path / name).write_text('user data')
    with pytest.raises(InputError, match='nothing is overwritten'):
        run_benchmark(tiny_detector, tmp_path)
    assert (tmp_path / name).read_text() == 'user data'


def test_second_run_on_one_directory_is_refused(tiny_detector, tmp_path, monkeypatch):
    run_attack, messages = AttackExecutor.run, []

    def start_second_run(self, *args):
        with pytest.raises(InputError) as error:
            run_benchmark(tiny_detector, tmp_path, limit=1)
        messages.append(str(error.value))
        return run_attack(self, *args)

    monkeypatch.setattr(AttackExecutor, 'run', start_second_run)
    run_benchmark(tiny_detector, tmp_path, limit=1)
    assert messages and all('locked by another run' in message for message in messages)
    with lock_directory(tmp_path):
        assert main(['report', str(tmp_path)]) == 2


@pytest.mark.parametrize('masking', ['zero', 'detached'])
def test_invalid_gradient_is_inconclusive_in_every_command(
    tiny_detector, tmp_path, capsys, masking
):
    detector = copy.copy(tiny_detector)
    detector.config = str(tmp_path / 'masked.py')
    load_masked_config(tiny_detector, masking).dump(detector.config)
    flags = ['--attack', 'noise', 'pgd', '--steps', 2, '--limit', 4, '--no-checks']
    assert main(build_command(detector, tmp_path / 'a', *flags, '--fail-under', 0.5)) == 4
    content = read_json(tmp_path / 'a/results.json')
    clean, noise, row = content['rows']
    assert content['inconclusive'] and 'inconclusive' not in noise
    assert 'zero or NaN gradient on 4 image(s)' in row['inconclusive']
    assert (row['dead_gradients'], row['ap50']) == (4, 0)
    assert row['measured_ap50'] > 0.8 < clean['ap50']

    shutil.copytree(tmp_path / 'a', tmp_path / 'b')
    assert (
        main(['compare', *(str(tmp_path / name) for name in 'ab'), '--out', str(tmp_path / 'c')])
        == 4
    )
    assert main(['report', str(tmp_path / 'a')]) == 4
    reports = [(tmp_path / name).read_text() for name in ('a/results.md', 'c/comparison.md')]
    for text in (capsys.readouterr().out, *reports):
        assert 'Inconclusive: pgd' in text and 'goes from' not in text and 'keeps' not in text
        assert not re.search(r'pgd.*0\.000', text)

    flags = ['--data', Path(detector.data, 'images/scene0.png'), '--steps', 1]
    assert main(build_command(detector, tmp_path / 'd', *flags, name='attack')) == 4
    assert read_json(tmp_path / 'd/attack.json')['dead_gradients'] == ['scene0.png']


def test_limit_samples_evenly(tiny_detector, tmp_path):
    row = run_benchmark(tiny_detector, tmp_path, attacks=['noise'], limit=7, save_images=True)[
        'rows'
    ][1]
    records = get_image_records(SSDDDataset(tiny_detector.data, 'test'))
    indices = [
        i for i, r in enumerate(records) if (tmp_path / row['images'] / r.path.name).exists()
    ]
    assert indices == [0, 1, 3, 5, 6, 8, 10]


def test_coco_dataset_gives_the_same_metrics_and_names_wrong_classes(
    tiny_detector, clean, tmp_path
):
    cfg = load_coco_config(tiny_detector, metainfo=dict(classes=('ship',)))
    rows = run_benchmark(tiny_detector, tmp_path / 'a', config=cfg, attacks=['noise'])['rows']
    assert rows[0]['ap'] == pytest.approx(clean['ap'])
    cfg.test_dataloader.dataset.metainfo.classes = ('boat',)
    for data in (None, tiny_detector.data):
        with pytest.raises(InputError, match=r"\['ship'\].*\['boat'\]"):
            run_benchmark(tiny_detector, tmp_path / 'b', config=cfg, data=data)


@DATASETS.register_module(force=True)
class UnnamedClassesDataset(BaseDetDataset):
    METAINFO = dict(classes=())

    def load_data_list(self):
        dataset = SSDDDataset(self.data_root, 'test')
        return [dataset.get_data_info(index) for index in range(2)]


def test_dataset_without_class_names_gives_a_report(tiny_detector, tmp_path):
    cfg = load_coco_config(tiny_detector, 'UnnamedClassesDataset')
    clean = run_benchmark(tiny_detector, tmp_path, config=cfg)['rows'][0]
    assert list(clean['ap50_by_class'].values()) == [pytest.approx(clean['ap50'])]
    assert (tmp_path / 'report.html').is_file()


def test_attacks_from_a_file_fit_on_the_train_split(tiny_detector, tmp_path):
    substitute = dict(type='Substitute', name='Copy', eps=[2, 4], images=3, rounds=1, iterations=2)
    attacks = [substitute, dict(type='PGD', space='input', eps=8)]
    (tmp_path / 'attacks.py').write_text(f'attacks = {attacks}')
    options = dict(attacks=[tmp_path / 'attacks.py'], eps=None, steps=3)
    rows = run_benchmark(tiny_detector, tmp_path, **options)['rows']
    expected = [('copy', 2, 6), ('copy', 4, 6), ('pgd', 8, 0)]
    assert [(row['attack'], row['eps'], row['queries']) for row in rows[1:]] == expected
    assert rows[3]['ap50'] < rows[0]['ap50'] - 0.2
    assert drop_timings(run_benchmark(tiny_detector, tmp_path, **options)['rows']) == drop_timings(
        rows
    )


def test_unlabelled_directory_is_scored_against_clean_detections(tiny_detector, tmp_path):
    data = Path(tiny_detector.data, 'images')
    content = run_benchmark(tiny_detector, tmp_path, data=data, attacks=['rank'], limit=6)
    assert content['labels'] == 'model'
    assert content['rows'][1]['ap50'] < 0.7 < 0.99 < content['rows'][0]['ap50']


@pytest.mark.parametrize('name', ['retinanet_r18', 'faster-rcnn_r18'])
def test_rank_is_stronger_than_pgd_on_real_detectors(real_data, real_detectors, tmp_path, name):
    files = real_detectors / f'{name}.py', real_detectors / f'{name}.pth'
    assert load_victim(*files).classes == ('ship',)
    options = dict(attacks=['pgd', 'rank'], steps=5, limit=10, checks=False)
    clean, pgd, rank = benchmark(*files, tmp_path, real_data / 'ssdd', 'holdout', **options)['rows']
    assert clean['ap50'] - 0.15 > pgd['ap50'] > rank['ap50']
