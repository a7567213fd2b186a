"""The joint defence: its training, and adaptive and non-adaptive attacks on it."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import ROOT, build_train_config, compute_metrics, get_attacked_scenes
from hypothesis import given
from hypothesis import strategies as st

from mmdet_sar_adv.attacks import build_attack
from mmdet_sar_adv.attacks.executor import AttackExecutor
from mmdet_sar_adv.engine import runs
from mmdet_sar_adv.errors import InputError
from mmdet_sar_adv.evaluation import benchmark
from mmdet_sar_adv.victims import load_config, load_victim

ATTACK = dict(type='BIM', eps=12, steps=4)


def run_attack(config, victim, scenes):
    return AttackExecutor(build_attack(config), victim).run(scenes)


def train_defence(model, name, work_dir, iterations):
    options = {
        'model.config': model.config,
        'model.checkpoint': model.checkpoint,
        'train_dataloader.batch_size': 8,
        'train_dataloader.dataset': dict(attacks=[ATTACK], images=96, size=48),
        'train_cfg.max_iters': iterations,
        'work_dir': str(work_dir),
    }
    cfg = load_config(ROOT / f'configs/defence/joint-defence_{name}.py', options)
    runs.override_data_root(cfg, model.data)
    pairs = runs.train(cfg).train_dataloader.dataset
    preprocessor = dict(type='JointDefence', checkpoint=str(work_dir / f'iter_{iterations}.pth'))
    cfg = load_config(model.config, {'model.data_preprocessor': preprocessor})
    cfg.dump(work_dir / 'defended.py')
    return SimpleNamespace(
        config=str(work_dir / 'defended.py'),
        checkpoint=model.checkpoint,
        victim=load_victim(cfg, model.checkpoint),
        pairs=pairs,
    )


@pytest.fixture(scope='module')
def defended(tiny_detector, tmp_path_factory):
    return train_defence(tiny_detector, 'ssdd', tmp_path_factory.mktemp('defence'), 200)


@pytest.fixture(scope='module')
def non_adaptive_scenes(victim, scenes):
    return get_attacked_scenes(run_attack(ATTACK, victim, scenes))


def test_pairs_differ_only_by_the_perturbation(defended):
    for index in range(20):
        clean, attacked, _ = defended.pairs[index]['inputs']
        assert clean.dtype == torch.uint8
        assert 0 < (attacked.int() - clean).abs().max() <= ATTACK['eps']


def test_attack_detector_separates_attacked_and_clean_images(defended, scenes, non_adaptive_scenes):
    assert sum(map(defended.victim.is_detected_as_adversarial, scenes)) <= 1
    assert (
        sum(map(defended.victim.is_detected_as_adversarial, non_adaptive_scenes)) >= len(scenes) - 1
    )


def test_images_detected_as_clean_give_identical_detections(defended, victim, scenes):
    scenes = [scene for scene in scenes if not defended.victim.is_detected_as_adversarial(scene)]
    assert scenes
    for actual, expected in zip(defended.victim.detect(scenes), victim.detect(scenes), strict=True):
        assert all(map(np.array_equal, actual, expected))


def test_denoiser_restores_accuracy(defended, victim, non_adaptive_scenes):
    assert (
        compute_metrics(defended.victim, non_adaptive_scenes)['ap50']
        > compute_metrics(victim, non_adaptive_scenes)['ap50'] + 0.2
    )


@given(channels=st.sampled_from([1, 3]), height=st.integers(1, 70), width=st.integers(1, 70))
def test_networks_preserve_any_image_shape(defended, channels, height, width):
    image = torch.randint(
        256, (channels, height, width), generator=torch.Generator().manual_seed(0)
    )
    networks = defended.victim.defence
    assert networks.denoise([image])[0].shape == networks.defend([image])[0].shape == image.shape


def test_defence_weights_are_excluded_from_the_state_dict(defended, victim):
    assert defended.victim.model.state_dict().keys() == victim.model.state_dict().keys()


def test_non_adaptive_attack_equals_attack_on_undefended_model(
    defended, scenes, non_adaptive_scenes
):
    results = run_attack(dict(ATTACK, aware=False), defended.victim, scenes)
    for result, expected in zip(results, non_adaptive_scenes, strict=True):
        assert np.array_equal(result.attacked.image, expected.image)


def test_adaptive_attack_evades_the_attack_detector(defended, scenes):
    results = run_attack(ATTACK, defended.victim, scenes[:6])
    flags = np.array(
        [
            list(map(defended.victim.is_detected_as_adversarial, result.candidates))
            for result in results
        ]
    )
    assert flags[:, 0].mean() > 0.8 and flags[:, 1].mean() < 0.5


def test_benchmark_headline_is_the_adaptive_attack(defended, tmp_path):
    results = benchmark(
        defended.config, defended.checkpoint, tmp_path, attacks=[ATTACK], checks=False
    )
    clean, adaptive, non_adaptive = results['rows']
    assert (results['headline'], adaptive['attack'], non_adaptive['attack']) == (
        1,
        'bim',
        'bim-unaware',
    )
    assert adaptive['ap50'] < non_adaptive['ap50'] - 0.1
    assert clean['flagged'] < 0.1 and non_adaptive['flagged'] > 0.9
    assert 'defence' in results['hashes']


def test_eval_hook_runs_the_adaptive_attack(defended, tmp_path):
    hooks = [
        dict(type='AdversarialEvalHook', attack=dict(ATTACK, aware=aware), prefix=str(aware))
        for aware in (True, False)
    ]
    metrics = runs.test(build_train_config(defended, tmp_path, *hooks), defended.checkpoint)
    assert metrics['True/coco/bbox_mAP_50'] < metrics['False/coco/bbox_mAP_50'] - 0.1


def test_classifier_is_defended(classifier, tmp_path):
    defended_classifier = train_defence(classifier, 'mstar', tmp_path, 200)
    files = defended_classifier.config, defended_classifier.checkpoint, tmp_path / 'out'
    _, adaptive, non_adaptive = benchmark(*files, attacks=[ATTACK], checks=False)['rows']
    assert adaptive['accuracy'] < non_adaptive['accuracy'] - 0.2


@pytest.mark.parametrize(
    ('checkpoint', 'message'), [(False, 'needs checkpoint'), (True, 'not fit')]
)
def test_missing_or_mismatched_defence_checkpoint_is_an_error(tiny_detector, checkpoint, message):
    preprocessor = dict(type='JointDefence', checkpoint=checkpoint and tiny_detector.checkpoint)
    with pytest.raises(InputError, match=message):
        load_victim(
            load_config(tiny_detector.config, {'model.data_preprocessor': preprocessor}),
            tiny_detector.checkpoint,
        )
