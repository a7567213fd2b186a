"""Package discovery; the metadata is in pyproject.toml."""

from setuptools import find_namespace_packages, find_packages, setup

# The configs lie beside the package, as in every OpenMMLab project, and ship inside it.
config_suffixes = [
    '',
    *(f'.{name}' for name in find_namespace_packages('configs', exclude=['*__pycache__'])),
]
setup(
    packages=[
        *find_packages(include=['mmdet_sar_adv*']),
        *(f'mmdet_sar_adv.configs{name}' for name in config_suffixes),
    ],
    package_data={'mmdet_sar_adv': ['py.typed'], 'mmdet_sar_adv.reporting': ['*.html']},
    package_dir={'mmdet_sar_adv': 'mmdet_sar_adv', 'mmdet_sar_adv.configs': 'configs'},
)
