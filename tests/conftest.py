import gc
import os
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from helpers import ROOT, compute_metrics, get_cached_directory, write_chips
from hypothesis import settings
from matplotlib.figure import Figure
from mmengine.config import config as config_module

from mmdet_sar_adv.datasets.synthetic import generate_synthetic_scene, write_synthetic_dataset
from mmdet_sar_adv.engine.runs import override_data_root, train
from mmdet_sar_adv.victims import load_config, load_victim

# Training amplifies rounding, which would make the tests' detectors depend on the core count.
torch.set_num_threads(1)

settings.register_profile('quick', deadline=None, derandomize=True, database=None, max_examples=25)
settings.load_profile('quick')


def pytest_collection_finish():
    gc.freeze()  # full collections would otherwise traverse every imported module


def pytest_sessionfinish():
    gc.unfreeze()


@pytest.fixture(scope='session', autouse=True)
def _cache_config_formatting():
    """A runner formats its config with yapf about six times, which takes longer than most tests."""
    format_code, cache = config_module.FormatCode, {}

    def format_code_once(text, **options):
        if text not in cache:
            cache[text] = format_code(text, **options)
        return cache[text]

    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(config_module, 'FormatCode', format_code_once)
        yield


@pytest.fixture(scope='session', autouse=True)
def _set_cache_directory(tmp_path_factory, worker_id):
    """Share trained models between workers and, if the variable is set already, between runs."""
    base = tmp_path_factory.getbasetemp()
    base = base if worker_id == 'master' else base.parent
    os.environ.setdefault('MMDET_SAR_ADV_TEST_CACHE', str(base))


@pytest.fixture(autouse=True)
def _skip_plot_rendering(monkeypatch):
    """Rendering takes longer than most tests. One that needs it calls ``monkeypatch.undo()``."""
    monkeypatch.setattr(Figure, 'savefig', lambda *args, **kwargs: None)


# pytest groups tests by a session's parameters, and then repeats the fixtures of each module.
@pytest.fixture(scope='session', params=['cpu', 'cuda'] if torch.cuda.is_available() else None)
def device(request):
    return getattr(request, 'param', 'cpu')


def _train_detector(root):
    write_synthetic_dataset(root / 'data', train=200, test=12)
    cfg = load_config(
        ROOT / 'configs/demo/plain.py', {'train_cfg.max_iters': 250, 'work_dir': str(root / 'run')}
    )
    override_data_root(cfg, root / 'data')
    cfg.attacks = None
    cfg.dump(root / 'tiny_detector.py')
    train(cfg)


@pytest.fixture(scope='session')
def tiny_detector():
    """The demo's detector, trained briefly: its config, checkpoint and data."""
    root = get_cached_directory('detector', _train_detector)
    return SimpleNamespace(
        config=str(root / 'tiny_detector.py'),
        checkpoint=str(root / 'run/iter_250.pth'),
        data=str(root / 'data'),
    )


@pytest.fixture(scope='session')
def victim(tiny_detector, device):
    return load_victim(tiny_detector.config, tiny_detector.checkpoint, device)


@pytest.fixture(scope='session')
def scenes():
    """The test images of ``tiny_detector``."""
    return [generate_synthetic_scene(seed) for seed in range(12)]


@pytest.fixture(scope='session')
def clean(victim, scenes):
    metrics = compute_metrics(victim, scenes)
    assert metrics['ap50'] > 0.85
    return metrics


def _train_classifier(root):
    write_chips(root / 'data')
    options = {
        'model.backbone': dict(arch='small', out_indices=(2,), init_cfg=None),
        'model.in_channels': 40,
        'model.num_classes': 3,
        'train_cfg.max_iters': 150,
        'train_dataloader.batch_size': 16,
        'work_dir': str(root / 'run'),
    }
    cfg = load_config(ROOT / 'configs/mstar/mobilenetv3-large_20shot.py', options)
    cfg.train_dataloader.dataset.pipeline[1].update(size=32, degrees=5)
    for loader in (cfg.val_dataloader, cfg.test_dataloader):
        loader.dataset.pipeline[1].crop_size = 32
    override_data_root(cfg, root / 'data')
    cfg.dump(root / 'classifier.py')
    top1 = train(cfg).message_hub.get_scalar('val/accuracy/top1').current()
    (root / 'top1.txt').write_text(str(top1))


@pytest.fixture(scope='session')
def classifier():
    """The MSTAR recipe at a reduced size, trained on synthetic chips."""
    root = get_cached_directory('classifier', _train_classifier)
    return SimpleNamespace(
        config=str(root / 'classifier.py'),
        checkpoint=str(root / 'run/iter_150.pth'),
        data=str(root / 'data'),
        top1=float((root / 'top1.txt').read_text()),
    )


def _get_directory_from_env(variable):
    if variable not in os.environ:
        pytest.skip(f'{variable} is not set')
    return Path(os.environ[variable])


@pytest.fixture(scope='session')
def real_data():
    """A directory with ``ssdd/`` and ``layouts/``."""
    return _get_directory_from_env('MMDET_SAR_ADV_DATA')


@pytest.fixture(scope='session')
def real_detectors():
    """A directory with ``retinanet_r18`` and ``faster-rcnn_r18``, each as ``.py`` and ``.pth``."""
    return _get_directory_from_env('MMDET_SAR_ADV_DETECTORS')
