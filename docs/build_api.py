"""Build the API reference from the docstrings: ``python docs/build_api.py [DIRECTORY]``."""

import sys
import warnings
from importlib import import_module
from pathlib import Path

import pdoc
import pdoc.render

import mmdet_sar_adv

# Each is documented with the names and the subpackages in its ``__all__``.
PUBLIC_MODULES = [
    'art',
    'attacks',
    'corruptions',
    'datasets',
    'defences',
    'engine',
    'errors',
    'evaluation',
    'metrics',
    'models',
    'reporting',
    'structures',
    'threats',
    'transforms',
    'victims',
]


def main() -> None:
    """Write the HTML pages. A public name that does not resolve is an error."""
    mmdet_sar_adv.register_all_modules()
    module_names = ['mmdet_sar_adv', *(f'mmdet_sar_adv.{name}' for name in PUBLIC_MODULES)]
    for module in map(import_module, module_names):
        # pdoc reads a module's namespace, which lacks the names that are imported on first use.
        vars(module).update(
            {name: getattr(module, name) for name in vars(module).get('__all__', ())}
        )
    warnings.filterwarnings('error', '.*does not resolve', module='pdoc')
    warnings.filterwarnings('ignore', '.*type annotation')  # of members inherited from ART
    pdoc.render.configure(
        docformat='google', footer_text=f'mmdet_sar_adv {mmdet_sar_adv.__version__}'
    )
    output_directory = Path(sys.argv[1] if sys.argv[1:] else 'build/api')
    pdoc.pdoc(*module_names, output_directory=output_directory)
    print(f'Wrote {output_directory / "index.html"}')


if __name__ == '__main__':
    main()
