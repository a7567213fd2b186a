"""The Python examples of the docs: as they are today, and as frozen in ``frozen/examples.txt``."""

import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from doc_examples import find_examples, get_frozen_example, write_config
from helpers import ROOT, build_train_config, compute_metrics, train_and_record_batches
from mmdet.registry import DATASETS, METRICS, TRANSFORMS
from mmengine.registry import DefaultScope

from mmdet_sar_adv import attack_image
from mmdet_sar_adv.cli import main
from mmdet_sar_adv.datasets import Detections, Scene
from mmdet_sar_adv.engine import runs
from mmdet_sar_adv.errors import InputError
from mmdet_sar_adv.evaluation import benchmark
from mmdet_sar_adv.registry import ATTACKS
from mmdet_sar_adv.victims import load_config

DOCS = ''.join(path.read_text() for path in [ROOT / 'README.md', *sorted(ROOT.glob('docs/*.md'))])


def parametrize_example(substring):
    """Run a test on the frozen example with ``substring``, and on today's if that differs."""
    frozen = get_frozen_example(substring)
    current = [code for code in find_examples(DOCS, substring)[:1] if code != frozen]
    return pytest.mark.parametrize(
        'code', [frozen, *current], ids=['frozen', 'current'][: 1 + len(current)]
    )


def run_example(code):
    namespace = {'__name__': 'example'}
    exec(code, namespace)
    return namespace


@pytest.fixture
def user_files(tiny_detector, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ('config', 'source', 'retinanet', 'faster'):
        shutil.copy(tiny_detector.config, f'{name}.py')
        shutil.copy(tiny_detector.checkpoint, f'{name.replace("config", "model")}.pth')
    shutil.copy(Path(tiny_detector.data, 'images/scene0.png'), 'scene.png')


@pytest.fixture
def vote_attack(code):
    run_example(code)
    yield dict(type='Vote', eps=8)
    del ATTACKS.module_dict['Vote']


def test_every_current_example_compiles():
    examples = find_examples(DOCS, '')
    assert len([compile(code, 'example', 'exec') for code in examples]) >= 10


@parametrize_example('class Vote')
def test_custom_attack_works_in_hooks(vote_attack, tiny_detector, tmp_path):
    hooks = [dict(type=f'Adversarial{k}Hook', attack=vote_attack) for k in ('Training', 'Eval')]
    losses = []
    for hook_count in (0, 1):
        directory = tmp_path / str(hook_count)
        cfg = build_train_config(tiny_detector, directory, *hooks[:hook_count], iterations=1)
        losses.append(runs.train(cfg).message_hub.get_scalar('train/loss').current())
    assert losses[1] > 1.3 * losses[0]
    cfg = build_train_config(tiny_detector, tmp_path, *hooks)
    metrics = runs.test(cfg, tiny_detector.checkpoint)
    assert metrics['adv/coco/bbox_mAP'] < metrics['coco/bbox_mAP'] - 0.2


@parametrize_example('class Vote')
def test_custom_attack_works_in_pipeline(vote_attack, user_files, victim, scenes):
    step = run_example(get_frozen_example("type='AdversarialAttack'"))['step']
    for attack, minimum_ap_drop in ((vote_attack, 0.2), (step['attack'], 0.1)):
        transform = TRANSFORMS.build(dict(step, attack=attack))
        images = [transform(dict(img=s.image, gt_bboxes=s.boxes))['img'] for s in scenes]
        attacked = [Scene(image, s.boxes) for image, s in zip(images, scenes, strict=True)]
        ap_drop = compute_metrics(victim, scenes)['ap'] - compute_metrics(victim, attacked)['ap']
        assert ap_drop > minimum_ap_drop


@parametrize_example('class Vote')
def test_custom_attack_works_in_benchmark(vote_attack, tiny_detector, tmp_path):
    files = tiny_detector.config, tiny_detector.checkpoint
    clean, row = benchmark(*files, tmp_path, attacks=['vote'], eps=[8], checks=False)['rows']
    assert row['ap'] < clean['ap'] - 0.2


def assert_attack_succeeded(victim, image):
    clean_image = cv2.imread('scene.png')
    assert np.abs(image.astype(int) - clean_image).max() == 4
    (clean,) = victim.detect([Scene(clean_image)])
    attacked = Scene(image.astype(np.uint8), clean.boxes[clean.scores >= 0.5])
    assert compute_metrics(victim, [attacked])['ap'] < 0.8


def get_detections(namespace):
    (detections,) = (value for value in namespace.values() if isinstance(value, Detections))
    return detections


@parametrize_example('(outcome,) = build_attack(')
def test_build_attack_example(code, user_files, victim):
    namespace = run_example(code)
    attacked = namespace['outcome'].attacked
    assert_attack_succeeded(victim, attacked.image)
    assert np.array_equal(get_detections(namespace).boxes, victim.detect([attacked])[0].boxes)


@parametrize_example('= attack_image(')
def test_attack_image_example(code, user_files, victim):
    namespace = run_example(code)
    assert_attack_succeeded(victim, namespace['image'])
    (expected,) = victim.detect([Scene(namespace['image'])])
    assert np.array_equal(get_detections(namespace).boxes, expected.boxes)
    with pytest.raises(InputError, match='not NoneType'):
        namespace['attack_image'](victim, cv2.imread('missing.png'))


@parametrize_example('MMDetEstimator(')
def test_art_example(code, user_files, victim):
    assert_attack_succeeded(victim, run_example(code)['attacked'][0].transpose(1, 2, 0).copy())


@parametrize_example('custom_imports')
def test_hook_config_example_trains_and_validates_under_attack(
    code, tiny_detector, tmp_path, monkeypatch
):
    base = build_train_config(tiny_detector, tmp_path / 'run', iterations=1, validate=True)
    base.train_dataloader.batch_size = 2
    base.dump(tmp_path / 'base.py')
    code += get_frozen_example('save_best')
    cfg = load_config(write_config(tmp_path / 'config.py', tmp_path / 'base.py', code))
    batches = train_and_record_batches(cfg, monkeypatch)
    assert [float(perturbation.abs().max()) for _, perturbation in batches] == [4, 4]
    metrics = runs.test(cfg, str(tmp_path / 'run/best_adv_coco_bbox_mAP_50_iter_1.pth'))
    assert metrics['adv/coco/bbox_mAP'] < metrics['coco/bbox_mAP'] - 0.1


def test_attack_list_example(user_files):
    Path('attacks.py').write_text(get_frozen_example('pgd-l2'))
    options = dict(attacks=['attacks.py'], limit=2, checks=False)
    rows = benchmark('config.py', 'model.pth', 'out', **options)['rows']
    expected = [('clean', 0), ('pgd', 2), ('pgd', 4), ('pgd', 8), ('pgd-l2', 800)]
    assert [(row['attack'], row['eps']) for row in rows] == expected
    assert rows[3]['ap'] < rows[0]['ap'] - 0.2


def test_detector_list_example(user_files):
    Path('suite.py').write_text(get_frozen_example('detectors = ['))
    assert main(['benchmark', 'suite.py', '--out', 'out', '--limit', '2', '--no-checks']) == 0
    report = Path('out/comparison/report.html').read_text()
    assert 'retinanet' in report and 'faster' in report


def test_classifier_attack_list_example(classifier, tmp_path):
    attacks = run_example(get_frozen_example("target='next'"))['attacks']
    files = classifier.config, classifier.checkpoint
    rows = benchmark(*files, tmp_path, attacks=attacks, steps=5, limit=2, checks=False)['rows']
    assert [(row['attack'], row['eps']) for row in rows[1:]] == [('pgd', 4), ('cw', 255)]
    assert rows[2]['settings']['target'] == 'next'


def test_dataset_example(real_data):
    namespace = run_example(get_frozen_example('test_inshore'))
    dataset = dict(namespace['dataset'], data_root=real_data / 'ssdd')
    with DefaultScope.overwrite_default_scope('mmdet'):
        assert len(DATASETS.build(dataset)) == 46
    assert METRICS.build(namespace['test_evaluator']).prefix == 'coco'


def test_loader_example(tmp_path):
    decibels = np.array([[-30, -12.5, 5]], np.float32)
    cv2.imwrite(str(tmp_path / 'scene.tif'), 10 ** (decibels / 10))
    transform = TRANSFORMS.build(run_example(get_frozen_example('LoadSARImage'))['step'])
    image = transform(dict(img_path=str(tmp_path / 'scene.tif')))['img']
    assert image[0, :, 0] == pytest.approx([0, 127.5, 255], abs=1)


def test_corruption_example(user_files):
    (code,) = find_examples(DOCS, 'corrupt_scenes(')
    run_example(code)
    assert cv2.imread('ghosts.png').mean() > 1.2 * cv2.imread('scene.png').mean()


def test_model_adapter_example():
    (code,) = find_examples(DOCS, 'class BrightnessDetector')
    victim = run_example(code)['victim']
    image = np.full((32, 48), 98, np.uint8)
    image[16:, 32:] = 102
    assert victim.detect([Scene(image)])[0].boxes.tolist() == [[32, 16, 48, 32]]
    attacked, detections = attack_image(victim, image, 'rank', eps=4)
    assert np.abs(attacked.astype(int) - image).max() == 4
    assert len(detections.boxes) == 5 and [32, 16, 48, 32] not in detections.boxes.tolist()
