"""Mixed-precision training in bfloat16."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from mmdet.models import BaseRoIExtractor, BBoxHead
from mmdet.models.dense_heads.base_dense_head import BaseDenseHead
from mmdet.registry import OPTIM_WRAPPERS
from mmengine.optim import OptimWrapper
from torch import nn
from torch.utils._pytree import tree_map

from ..victims.precision import has_fast_bfloat16


def _cast_to_float32(module: nn.Module, *hook_args: object) -> object:
    """Cast the outputs (as a forward hook) or the inputs (as a pre-hook) to float32."""
    return tree_map(
        lambda t: t.float() if getattr(t, 'dtype', None) == torch.bfloat16 else t, hook_args[-1]
    )


@OPTIM_WRAPPERS.register_module()
class BFloat16OptimWrapper(OptimWrapper):
    """Mixed precision on a CPU or GPU that has bfloat16, and float32 on any other.

    MMEngine's ``AmpOptimWrapper`` does not support CPUs. bfloat16 needs no loss scaling.

    Args:
        channels_last: Convert the model to ``torch.channels_last``, which has faster kernels.
            A neck or head that calls ``view`` on its features does not support it.
    """

    def __init__(self, *args: object, channels_last: bool = False, **kwargs: object) -> None:
        super().__init__(*args, **kwargs)
        self._needs_channels_last = channels_last

    @contextmanager
    def optim_context(self, model: nn.Module) -> Iterator[None]:
        """Run the forward pass under bfloat16 autocast if the device supports it."""
        if self._needs_channels_last:
            model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
            self._needs_channels_last = False
        device = next(model.parameters()).device
        with ExitStack() as stack:
            stack.enter_context(super().optim_context(model))
            if has_fast_bfloat16(device):
                stack.enter_context(torch.autocast(device.type, torch.bfloat16))
                # mmcv's compiled NMS, focal loss and RoIAlign do not support bfloat16.
                for module in model.modules():
                    if isinstance(module, BaseDenseHead | BBoxHead):
                        stack.enter_context(module.register_forward_hook(_cast_to_float32))
                    elif isinstance(module, BaseRoIExtractor):
                        stack.enter_context(module.register_forward_pre_hook(_cast_to_float32))
            yield
