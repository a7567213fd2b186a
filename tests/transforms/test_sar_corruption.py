import pickle

import numpy as np
import pytest
from doc_examples import find_examples
from helpers import ROOT, build_train_config
from mmdet.registry import TRANSFORMS
from mmengine.logging import MessageHub
from raster_helpers import generate_amplitude, write_with_gdal

from mmdet_sar_adv.datasets.loader import LoadSARImage
from mmdet_sar_adv.engine import runs
from mmdet_sar_adv.errors import InputError
from mmdet_sar_adv.transforms import SARCorruption, sar_corruption


@pytest.fixture(autouse=True)
def message_hub(request):
    return MessageHub.get_instance(request.node.nodeid)


@pytest.fixture
def applied_corruptions(monkeypatch):
    corruptions, corrupt_scenes = [], sar_corruption.corrupt_scenes

    def record_corruption(scenes, corruption, seed):
        corruptions.append(corruption)
        return corrupt_scenes(scenes, corruption, seed)

    monkeypatch.setattr(sar_corruption, 'corrupt_scenes', record_corruption)
    return corruptions


def test_documented_step_draws_every_corruption_for_half_of_the_images(applied_corruptions):
    (code,) = find_examples((ROOT / 'docs/corruptions.md').read_text(), 'SARCorruption')
    exec(code, namespace := {})
    transform = TRANSFORMS.build(namespace['step'])
    for _ in range(200):
        transform(dict(img=np.full((8, 8, 3), 50, np.uint8), img_path='a.png'))
    assert 80 < len(applied_corruptions) < 120
    assert len({corruption.name for corruption in applied_corruptions}) == 13
    assert len({corruption.severity for corruption in applied_corruptions}) == 5


@pytest.mark.parametrize('static', [False, True])
def test_images_follow_the_seed_of_the_run(scenes, message_hub, static):
    def corrupt_twice(seed):
        message_hub.update_info('seed', seed)
        transform = pickle.loads(pickle.dumps(SARCorruption('speckle', 1, static=static)))
        return [transform(dict(img=scenes[0].image))['img'].tobytes() for _ in range(2)]

    first, second = corrupt_twice(0)
    assert [first, second] == corrupt_twice(0) != corrupt_twice(1)
    assert (first == second) == static


def test_padding_and_float_type_are_kept(scenes):
    image = np.pad(scenes[0].image, [(0, 32), (0, 8), (0, 0)]).astype(np.float32)
    result = SARCorruption('noise_floor', 1)(dict(img=image, pad_shape=image.shape))['img']
    assert result.dtype == np.float32 and (result[:96, :96] > image[:96, :96]).mean() > 0.99
    assert not result[96:].any() and not result[:, 96:].any()


@pytest.mark.parametrize('band_count', [1, 2])
def test_gain_on_a_logarithmic_raster_is_in_decibels(tmp_path, band_count):
    power = generate_amplitude((100, 8, band_count)).astype(np.float32).clip(100)
    loader = LoadSARImage(mapping='db', limits=(10, 45.5))
    results = loader(dict(img_path=str(write_with_gdal(tmp_path / 'a.tif', power))))
    clean = results['img'].astype(int)
    change = SARCorruption('scalloping', 1, 5, 'vertical')(results)['img'] - clean
    assert np.ptp(change, axis=(0, 1)) * 35.5 / 255 == pytest.approx([8] * 3, abs=0.3)
    results = LoadSARImage()(dict(img_path=str(tmp_path / 'a.tif')))
    with pytest.raises(InputError, match='radiometric_scale'):
        SARCorruption('scalloping', 1)(results)


def test_chips_train_with_the_transform(classifier, tmp_path, applied_corruptions):
    cfg = build_train_config(classifier, tmp_path, iterations=1)
    cfg.train_dataloader.dataset.pipeline.insert(1, dict(type='SARCorruption', prob=1))
    cfg.val_cfg = cfg.val_dataloader = cfg.val_evaluator = None
    assert np.isfinite(runs.train(cfg).message_hub.get_scalar('train/loss').current())
    assert len(applied_corruptions) >= cfg.train_dataloader.batch_size
