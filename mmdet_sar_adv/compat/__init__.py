"""Every change that this package makes to another library. ``patches.PATCHES`` lists them.

The modules imported here import only the standard library and wrapt at the top level: they load
with ``import mmdet_sar_adv``, and their functions run while another library is being imported.
"""

from .checkpoints import load_checkpoint_file, use_safe_loader
from .distributed import configure_cpu_distributed, disable_collectives
from .patches import install_patches

__all__ = [
    'configure_cpu_distributed',
    'disable_collectives',
    'install_patches',
    'load_checkpoint_file',
    'use_safe_loader',
]
