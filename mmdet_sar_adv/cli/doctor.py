"""The ``doctor`` command. Nothing here may assume that a dependency can be imported."""

import platform
import tempfile
from collections.abc import Callable
from functools import partial
from importlib import import_module, metadata
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from .. import __version__, register_all_modules
from ..compat.packages import CONFIGS
from ..compat.patches import PATCHES
from ..errors import INSTALL_ADVICE

# For each import name, the distributions that provide it.
_DISTRIBUTIONS = dict(
    mmengine=('mmengine', 'mmengine-lite', 'onedl-mmengine'),
    mmcv=('mmcv', 'mmcv-lite', 'mmcv-full', 'onedl-mmcv'),
    mmdet=('mmdet', 'onedl-mmdetection'),
)
_UNINSTALL_MMDETECTION = f'pip uninstall -y {" ".join(sum(_DISTRIBUTIONS.values(), ()))}'
_MMDETECTION_FIX = f'{_UNINSTALL_MMDETECTION}, then {INSTALL_ADVICE}'
_REINSTALL_FIX = 'run pip check, and install what it reports'


class EnvironmentCheckError(Exception):
    """A check failed for a reason other than an import error."""


class _Check(NamedTuple):
    run: Callable[[], str]
    fix: str
    prerequisites: tuple[str, ...] = ()


def _get_module_version(name: str) -> str:
    distributions = [d for d in _DISTRIBUTIONS.get(name, ()) if [*metadata.distributions(name=d)]]
    if len(distributions) > 1:
        raise EnvironmentCheckError(f'{" and ".join(distributions)} overwrite each other')
    return ' '.join(
        [import_module(name).__version__, *(f'({d})' for d in distributions if d != name)]
    )


def _build_import_check(name: str, fix: str, *prerequisites: str) -> _Check:
    return _Check(partial(_get_module_version, name), fix, prerequisites)


def _check_installed() -> str:
    if missing := [name for name in _DISTRIBUTIONS if not find_spec(name)]:
        raise EnvironmentCheckError(f'{", ".join(missing)} not installed')
    return ', '.join(_DISTRIBUTIONS)


def _check_operators() -> str:
    import torch
    from mmcv.ops import RoIAlign, nms

    box = torch.tensor([[0.0, 0, 4, 4]])
    nms(box, torch.ones(1), 0.5)
    RoIAlign(2)(torch.ones(1, 1, 8, 8), torch.nn.functional.pad(box, (1, 0)))
    return 'compiled in mmcv' if hasattr(import_module('mmcv._ext'), '__file__') else 'torchvision'


def _check_runner() -> str:
    from mmengine.utils.dl_utils import collect_env

    # ``Runner`` calls it, and it imports ``distutils``, which only setuptools still provides.
    return f'collected {len(collect_env())} environment entries'


def _check_plugin() -> str:
    """Import every module of the package, including those that a command imports lazily."""
    register_all_modules()
    root = Path(__file__).parents[1]
    for path in sorted(root.rglob('*.py')):
        name = '.'.join(path.relative_to(root).with_suffix('').parts)
        if not name.startswith(
            ('.', 'configs.', 'art.', 'victims.ultralytics.')
        ):  # data and extras
            import_module(f'..{name.removesuffix("__init__").rstrip(".")}', __package__)
    return __version__


def _check_attack(device: str) -> str:
    """Build the demo's detector, save and load it, predict, and take one attack step."""
    import torch

    from ..attacks import AttackExecutor, build_attack
    from ..config_loading import load_config
    from ..datasets.synthetic import generate_synthetic_scene
    from ..victims.loading import build_model, load_victim

    if device == 'cuda' and not torch.cuda.is_available():
        return 'no device, so not checked'
    cfg, scene = load_config(CONFIGS / 'demo' / 'plain.py'), generate_synthetic_scene(0)
    with tempfile.TemporaryDirectory() as directory, torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        torch.save(build_model(cfg).state_dict(), checkpoint := Path(directory, 'model.pth'))
        victim = load_victim(cfg, checkpoint, device)
    (result,) = AttackExecutor(build_attack(dict(type='Rank', steps=1)), victim).run([scene])
    if not all(len(each.boxes) for each in victim.detect([scene, result.attacked])):
        raise EnvironmentCheckError('the detector predicted no boxes')
    if result.invalid_gradient or (result.attacked.image == scene.image).all():
        raise EnvironmentCheckError('the gradient of the attack step is zero or NaN')
    name = (
        torch.cuda.get_device_name() if device == 'cuda' else f'{torch.get_num_threads()} threads'
    )
    return f'{name}: predicted, and took one attack step ({result.precision or victim.precision})'


_TORCH_FIX = 'pip install --force-reinstall torch torchvision'
_CHECKS = {
    'python': _Check(platform.python_version, ''),
    'numpy': _build_import_check('numpy', 'pip install numpy'),
    'torch': _build_import_check('torch', _TORCH_FIX),
    'torchvision': _build_import_check('torchvision', _TORCH_FIX, 'torch'),
    'installed': _Check(_check_installed, INSTALL_ADVICE),
    'opencv': _build_import_check(
        'cv2',
        'pip uninstall -y opencv-python && '
        'pip install --force-reinstall --no-deps opencv-python-headless',
        'numpy',
        'installed',
    ),
    'mmengine': _build_import_check('mmengine', _MMDETECTION_FIX, 'opencv'),
    'mmcv': _build_import_check('mmcv', _MMDETECTION_FIX, 'mmengine', 'torchvision'),
    'mmdet': _build_import_check('mmdet', _MMDETECTION_FIX, 'mmcv'),
    'operators': _Check(
        _check_operators,
        'rebuild mmcv for this torch, or: pip uninstall -y mmcv && pip install mmcv-lite==2.1.0',
        ('mmcv',),
    ),
    'runner': _Check(_check_runner, 'pip install setuptools', ('mmengine', 'torch')),
    'art': _build_import_check('art', 'pip install adversarial-robustness-toolbox', 'numpy'),
    **{
        name: _build_import_check(name, f'pip install --force-reinstall --no-deps {name}', 'numpy')
        for name in ('filelock', 'jinja2', 'matplotlib', 'rasterio', 'shapely')
    },
    'plugin': _Check(_check_plugin, _REINSTALL_FIX, ('operators', 'mmdet')),
    'cpu': _Check(partial(_check_attack, 'cpu'), _MMDETECTION_FIX, ('plugin',)),
    'cuda': _Check(
        partial(_check_attack, 'cuda'),
        'install builds of torch, torchvision and mmcv for this CUDA driver, or pass --device cpu',
        ('cpu',),
    ),
}


def run_environment_checks() -> bool:
    """Print the result of each check and the table of patches. Return whether all checks passed."""
    passed: set[str] = set()
    for name, check in _CHECKS.items():
        if missing := [other for other in check.prerequisites if other not in passed]:
            print(f'skip  {name:13}needs {" and ".join(missing)}')
            continue
        try:
            print(f'ok    {name:13}{check.run()}')
            passed.add(name)
        except Exception as error:  # an incompatible binary can raise any exception
            print(f'FAIL  {name:13}{type(error).__name__}: {error}\n{"":19}fix: {check.fix}')
    print('\nPatches of other libraries:')
    for patch in PATCHES:
        print(f'{"applied" if patch.is_applied else "not applied":13}{patch.summary}')
    return len(passed) == len(_CHECKS)
