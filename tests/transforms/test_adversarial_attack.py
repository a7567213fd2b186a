import pickle

import numpy as np
import pytest
import torch
from helpers import compute_metrics
from mmengine.logging import MessageHub
from mmengine.registry import init_default_scope
from raster_helpers import generate_amplitude, write_with_gdal
from torch.utils.data import DataLoader

from mmdet_sar_adv.datasets import Scene, SSDDDataset
from mmdet_sar_adv.datasets.loader import LoadSARImage
from mmdet_sar_adv.errors import InputError
from mmdet_sar_adv.transforms import AdversarialAttack
from mmdet_sar_adv.weights import read_checkpoint

LOAD, LABEL = dict(type='LoadImageFromFile'), dict(type='LoadAnnotations')
RESIZE, FLIP = dict(type='Resize', scale=(144, 144)), dict(type='RandomFlip', prob=1.0)
PACK = dict(type='PackDetInputs')
allow_fork = pytest.mark.filterwarnings('ignore:.*use of fork:DeprecationWarning')


@pytest.fixture(autouse=True)
def message_hub(request):
    init_default_scope('mmdet')
    return MessageHub.get_instance(request.node.nodeid)


def build_step(tiny_detector, attack='rank', **options):
    return dict(
        type='AdversarialAttack',
        attack=attack,
        config=tiny_detector.config,
        checkpoint=tiny_detector.checkpoint,
        **options,
    )


def build_dataset(tiny_detector, *pipeline):
    return SSDDDataset(tiny_detector.data, 'test', pipeline=[LOAD, *pipeline], test_mode=True)


@pytest.mark.parametrize(
    ('before', 'after'),
    [
        ([], [LABEL, RESIZE]),
        ([LABEL], [RESIZE]),
        ([LABEL, RESIZE, FLIP], []),
        ([RESIZE, FLIP], [LABEL]),
        ([RESIZE, LABEL], []),
    ],
)
def test_boxes_are_correct_at_any_pipeline_position(tiny_detector, before, after):
    attack = build_step(tiny_detector, dict(type='FGSM', eps=8, region='ships'))
    clean, result = (
        build_dataset(tiny_detector, *before)[0],
        build_dataset(tiny_detector, *before, attack)[0],
    )
    geometry = [step for step in before if step is not LABEL]
    ship_mask = np.zeros(clean['img'].shape[:2], bool)
    for x1, y1, x2, y2 in build_dataset(tiny_detector, LABEL, *geometry)[0]['gt_bboxes'].numpy():
        ship_mask[int(y1) : int(np.ceil(y2)), int(x1) : int(np.ceil(x2))] = True
    changed = (result['img'] != clean['img']).any(2)
    assert changed[ship_mask].mean() > 0.9
    assert not changed[~ship_mask].any()
    with_attack, without = (
        build_dataset(tiny_detector, *before, *middle, *after)[0] for middle in ([attack], [])
    )
    assert torch.equal(with_attack['gt_bboxes'].tensor, without['gt_bboxes'].tensor)


@allow_fork
def test_workers_attack_and_the_model_is_cached(tiny_detector, victim, scenes, clean):
    data = build_dataset(
        tiny_detector, LABEL, build_step(tiny_detector, dict(type='Rank', eps=8, steps=3)), PACK
    )
    images = [
        item['inputs'].permute(1, 2, 0).numpy()
        for item in DataLoader(
            data, None, num_workers=2, collate_fn=dict, multiprocessing_context='fork'
        )
    ]
    metrics = compute_metrics(
        victim, [Scene(image, scene.boxes) for image, scene in zip(images, scenes, strict=True)]
    )
    assert metrics['ap50'] < clean['ap50'] - 0.2
    transform = data.pipeline.transforms[2]
    assert len(pickled := pickle.dumps(transform)) < 10_000
    assert pickle.loads(pickled)._build_executor().victim is transform._executor.victim


def test_noise_needs_no_model_and_preserves_padding(tiny_detector):
    pad = dict(type='Pad', size=(112, 128), pad_val=dict(img=(20, 20, 20)))
    image = build_dataset(tiny_detector, pad, dict(type='AdversarialAttack', attack='noise'))[0][
        'img'
    ]
    clean = build_dataset(tiny_detector, pad)[0]['img']
    assert (image != clean)[:96, :96].mean() > 0.8
    assert (image[96:] == 20).all() and (image[:, 96:] == 20).all()


def test_seed_changes_at_each_visit_and_is_reproduced_after_resuming(tiny_detector, message_hub):
    def load_images(epochs, **options):
        data, images = (
            build_dataset(tiny_detector, dict(type='AdversarialAttack', attack='noise', **options)),
            [],
        )
        for epoch in epochs:
            message_hub.update_info('epoch', epoch)
            images.append(data[0]['img'].tobytes())
        return images

    assert len(set(load_images([0, 0, 1]))) == 3
    assert load_images([0, 1])[1] == load_images([1])[0]
    assert len(set(load_images([0, 0, 1], static=True))) == 1
    assert (
        10
        < load_images(range(60), prob=0.5).count(build_dataset(tiny_detector)[0]['img'].tobytes())
        < 50
    )


def test_invalid_position_or_missing_model_is_an_error(tiny_detector):
    with pytest.raises(InputError, match='PGD needs the config and checkpoint'):
        AdversarialAttack('pgd')
    with pytest.raises(InputError, match='before PackDetInputs'):
        build_dataset(tiny_detector, PACK, build_step(tiny_detector))[0]


@allow_fork
def test_spawned_and_forked_workers_give_the_same_images(tiny_detector, message_hub):
    attack = dict(type='PGD', eps=8, steps=1)
    dataset = build_dataset(tiny_detector, build_step(tiny_detector, attack))

    def load_images(start_method, seed):
        message_hub.update_info_dict(dict(seed=seed, epoch=3))
        options = dict(num_workers=1, collate_fn=dict, multiprocessing_context=start_method)
        return [
            item['img'].tobytes() for item in DataLoader(dataset, None, sampler=[0, 0], **options)
        ]

    expected = load_images('fork', seed=7)
    assert len({*expected, *load_images('fork', seed=8)}) == 4
    # forkserver pickles the dataset in the same way, and each new interpreter takes seconds.
    assert load_images('spawn', seed=7) == expected


def test_invalid_gradient_is_an_error(tiny_detector, tmp_path):
    state = read_checkpoint(tiny_detector.checkpoint)['state_dict']
    next(weight for weight in state.values() if weight.ndim == 4).zero_()
    torch.save(state, tmp_path / 'constant.pth')
    step = dict(build_step(tiny_detector, 'fgsm'), checkpoint=str(tmp_path / 'constant.pth'))
    with pytest.raises(InputError, match=r"zero or NaN for image\(s\) \['scene\d+'\]"):
        build_dataset(tiny_detector, step)[0]


@pytest.mark.parametrize('attack', ['pgd', 'rank', dict(type='PGD', region='ships')])
def test_image_without_ships_is_not_an_invalid_gradient(tiny_detector, scenes, attack):
    transform = AdversarialAttack(attack, tiny_detector.config, tiny_detector.checkpoint)
    image = transform(dict(img=scenes[0].image, instances=[]))['img']
    assert np.array_equal(image, scenes[0].image) == isinstance(attack, dict)


def test_db_budget_follows_the_radiometric_scale_of_the_file(tmp_path):
    decibels = 10 * np.log10(generate_amplitude((40, 60, 2)) / 1e4).astype(np.float32)
    path = write_with_gdal(tmp_path / 'a.tif', decibels)
    results = LoadSARImage('linear', limits=(-30, 10))(dict(img_path=str(path)))
    attacked = AdversarialAttack(dict(type='Noise', eps=1, norm='db'))(dict(results))
    assert np.abs(attacked['img'].astype(int) - results['img']).max() == 255 // 40
