"""Package lookup for mmengine 0.10.7."""

from importlib.util import find_spec
from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
# Inside the package in a wheel, beside it in a checkout.
CONFIGS = _PACKAGE / 'configs' if (_PACKAGE / 'configs').is_dir() else _PACKAGE.parent / 'configs'


def _get_import_name(distribution: str) -> str:
    from mmengine.config.utils import MODULE2PACKAGE

    return next((key for key, name in MODULE2PACKAGE.items() if name == distribution), distribution)


def _get_installed_path(distribution: str) -> str:
    spec = find_spec(_get_import_name(distribution))
    if spec is None or not spec.submodule_search_locations:
        raise ModuleNotFoundError(f'{distribution} is not installed')
    return spec.submodule_search_locations[0]


def patch_package_lookup() -> None:
    """Replace the two functions of ``mmengine.config`` that import ``pkg_resources``."""
    from mmengine.config import config

    config.is_installed = lambda distribution: bool(find_spec(_get_import_name(distribution)))
    config.get_installed_path = _get_installed_path


def patch_find_loader() -> None:
    """Restore ``pkgutil.find_loader``."""
    import pkgutil

    vars(pkgutil).setdefault('find_loader', lambda name: getattr(find_spec(name), 'loader', None))


def patch_config_path_resolution() -> None:
    """Resolve ``_base_ = 'mmdet_sar_adv::...'``; MMEngine accepts only OpenMMLab's packages."""
    from mmengine.config import Config

    resolve_upstream_path = Config._get_cfg_path

    def resolve_path(path: str, parent_path: str) -> tuple[str, str | None]:
        package, _, relative_path = path.partition('::')
        if package == 'mmdet_sar_adv':
            return str(CONFIGS / relative_path), None
        return resolve_upstream_path(path, parent_path)

    Config._get_cfg_path = staticmethod(resolve_path)
