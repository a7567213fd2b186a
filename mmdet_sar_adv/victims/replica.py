"""A frozen copy of a model for input gradients, so that attacks never modify the original."""

import copy
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import torch
from mmcv.cnn import Conv2d
from mmengine.logging import print_log
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.utils.fusion import fuse_conv_bn_weights
from torch.utils._pytree import tree_flatten, tree_map

from .precision import has_fast_bfloat16

# The minimum cosine between the optimised gradient and the reference. ReLUs that flip under
# rounding alone reduce it to about 0.95 for a ResNet in bfloat16.
_MIN_GRADIENT_COSINE = 0.8
_MAX_IMAGE_CHANNELS = 4

# For each convolution, the BatchNorm that is the only consumer of its output, if there is one.
ConvNormPairs = dict[nn.Conv2d, Any]


def compute_fingerprint(tensors: Iterable[Tensor]) -> Tensor:
    """Return the sum of each tensor. Version counters miss writes through ``.data``."""
    return torch.stack([tensor.sum(dtype=torch.float32) for tensor in tensors])


def copy_frozen(model: nn.Module) -> nn.Module:
    """Return a copy in evaluation mode, whose parameters share memory and need no gradient."""
    memo: dict[int, Any] = {id(p): nn.Parameter(p.data, False) for p in model.parameters()}
    for module in model.modules():
        for value in tree_flatten(list(vars(module).values()))[0]:
            if isinstance(value, Tensor) and value.grad_fn is not None:
                memo[id(value)] = value.detach()  # left by a training step; cannot be copied
    replica = copy.deepcopy(model, memo)
    for module in replica.modules():
        module.training = False
        if getattr(module, 'with_cp', False):
            vars(module)['with_cp'] = False  # its backward pass refuses ``autograd.grad``
    return replica


def _count_consumers(output: Tensor) -> Counter:
    """Count the operations that read each node of the graph behind ``output``."""
    counts: Counter = Counter()
    pending: list[Any] = [output.grad_fn] if output.grad_fn else []
    while pending:
        for node, _ in pending.pop().next_functions:
            counts[node] += 1
            if node is not None and counts[node] == 1:
                pending.append(node)
    return counts


def _project_randomly(outputs: object) -> Tensor:
    """Return a fixed pseudo-random linear combination of all tensors in ``outputs``."""
    generator = torch.Generator().manual_seed(0)
    tensors = [value for value in tree_flatten(outputs)[0] if isinstance(value, Tensor)]
    terms = [(t * torch.randn(t.shape, generator=generator).to(t.device)).sum() for t in tensors]
    return torch.stack(terms).sum()


def _trace_conv_norm_pairs(
    model: nn.Module, run: Callable[[], Tensor]
) -> tuple[Tensor, ConvNormPairs]:
    outputs, inputs, hooks = defaultdict(list), defaultdict(list), []
    for module in model.modules():
        is_upstream = type(module).__module__.startswith(('torch.', 'mmengine.', 'timm.'))
        if type(module) in (nn.Conv2d, Conv2d) and 'forward' not in vars(module):
            hooks.append(module.register_forward_hook(lambda m, _, y: outputs[m].append(y.grad_fn)))
        elif is_upstream and isinstance(module, _BatchNorm) and module.track_running_stats:
            hooks.append(
                module.register_forward_pre_hook(lambda m, x: inputs[m].append(x[0].grad_fn))
            )
    try:
        output = run()
    finally:
        for hook in hooks:
            hook.remove()
    consumers, norms = _count_consumers(output), {tuple(v): norm for norm, v in inputs.items()}
    return output, {
        conv: norms.get(tuple(nodes)) if all(n and consumers[n] == 1 for n in nodes) else None
        for conv, nodes in outputs.items()
    }


def _convolve(
    conv: nn.Conv2d, weight: Tensor, bias: Tensor | None, dtype: torch.dtype, inputs: Tensor
) -> Tensor:
    if conv.in_channels <= _MAX_IMAGE_CHANNELS:
        if dtype != inputs.dtype == torch.float32 and conv.groups == 1:
            # bfloat16 cannot distinguish adjacent grey levels after normalisation, so the
            # rounding residual enters as further channels.
            rounded = inputs.to(dtype)
            inputs = torch.cat([rounded, (inputs - rounded).detach().to(dtype)], 1)
            weight = torch.cat([weight, weight], 1)
        inputs = inputs.contiguous(memory_format=torch.channels_last)
    return conv._conv_forward(inputs, weight, bias)


class FrozenModelReplica:
    """The copy that gradients flow through. Its parameters share memory with the source.

    Args:
        source: The model. It is only read.
        precision: ``'float32'``, ``'bfloat16'``, or ``'auto'`` for bfloat16 if it is faster on
            the device and preserves the gradient.
        cache_weights: Fold BatchNorm into converted copies of the weights. Disable it if the
            weights change between most attacks, as in training.

    Attributes:
        model: The copy.
        dtype: The type of its activations.
    """

    def __init__(self, source: nn.Module, precision: str, cache_weights: bool = True) -> None:
        self.source, self.precision, self.cache_weights = source, precision, cache_weights
        self.model: Any = copy_frozen(source)
        self.device, self.dtype = next(source.parameters()).device, torch.float32
        self.is_optimized = False
        self._conv_norm_pairs: ConvNormPairs = {}
        self._fingerprint: Tensor | None = None
        # The third entry marks buffers that a loss may write, which cannot be shared.
        self._tensor_pairs = [
            (tensor, original, name, not isinstance(tensor, nn.Parameter) and is_writable)
            for module, original in zip(self.model.modules(), source.modules(), strict=True)
            for is_writable in [not isinstance(module, _BatchNorm)]
            for name, tensor in {**module._parameters, **module._buffers}.items()
            if tensor is not None
        ]

    def run(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Call ``function`` in :attr:`dtype`."""
        if self.dtype == torch.float32:
            return function(*args, **kwargs)
        with torch.autocast(self.device.type, self.dtype):
            return function(*args, **kwargs)

    def reduce_precision(self, module: nn.Module, contiguous: bool = True) -> None:
        """Make ``module`` compute in :attr:`dtype` and return float32."""
        forward = module.forward

        def convert(value: object) -> object:
            if not (isinstance(value, Tensor) and value.is_floating_point()):
                return value
            return value.float().contiguous() if contiguous else value.float()

        module.forward = lambda *a, **kw: tree_map(convert, self.run(forward, *a, **kw))  # type: ignore[method-assign]

    def optimize_for_gradients(self, network: Callable[[Tensor], object], probe: Tensor) -> None:
        """Select the fastest form that preserves the gradient of ``network`` at ``probe``."""

        def compute_gradient(output: Tensor) -> Tensor:
            return torch.autograd.grad(output + 0 * probe.sum(), probe)[0].flatten()

        probe.requires_grad_()
        output, pairs = _trace_conv_norm_pairs(
            self.model, lambda: _project_randomly(network(probe))
        )
        reference, self.is_optimized = compute_gradient(output), True
        if not reference.norm() > 0:
            return  # the attack reports the invalid gradient
        self._conv_norm_pairs = pairs
        if self.precision == 'bfloat16':
            return self._set_compute_dtype(torch.bfloat16)
        tries_bfloat16 = self.precision == 'auto' and has_fast_bfloat16(self.device)
        for dtype in (torch.bfloat16, torch.float32)[not tries_bfloat16 :]:
            try:
                self._set_compute_dtype(dtype)
                gradient = compute_gradient(_project_randomly(network(probe)))
                cosine = torch.cosine_similarity(gradient, reference, 0, 1e-30)
                if cosine >= _MIN_GRADIENT_COSINE:
                    return
                cause = f'the cosine with the reference gradient is {cosine:.2f}'
            except (AttributeError, RuntimeError) as error:  # a missing kernel, or ``view``
                cause = str(error).splitlines()[0]
            print_log(f'Not using the optimised {dtype} replica of this model: {cause}', 'current')
        for module in filter(None, [*pairs, *pairs.values()]):
            vars(module).pop('forward', None)
        self._conv_norm_pairs = {}

    @torch.no_grad()
    def _set_compute_dtype(self, dtype: torch.dtype) -> None:
        self.dtype = dtype
        for conv, norm in self._conv_norm_pairs.items():
            weight, bias = conv.weight, conv.bias
            if self.cache_weights:
                if norm is not None:
                    statistics = norm.running_mean, norm.running_var, norm.eps
                    weight, bias = fuse_conv_bn_weights(
                        weight, bias, *statistics, norm.weight, norm.bias
                    )
                    # timm's BatchNorm holds its activation as a child.
                    norm.forward = nn.Sequential(*norm.children()).forward
                weight = weight.to(dtype, memory_format=torch.channels_last)
                bias = None if bias is None else bias.to(dtype)
            conv.forward = partial(_convolve, conv, weight, bias, dtype)  # type: ignore[method-assign]

    @torch.no_grad()
    def sync_weights(self) -> None:
        """Follow the weights of the source, which training and ``EMAHook`` change."""
        originals = [getattr(module, name) for _, module, name, _ in self._tensor_pairs]
        for (tensor, *_, is_writable), original in zip(self._tensor_pairs, originals, strict=True):
            tensor.data = original.clone() if is_writable else original.data
        if self.cache_weights and self.device.type != 'meta':
            fingerprint = compute_fingerprint(originals)
            if self._fingerprint is None or not torch.equal(fingerprint, self._fingerprint):
                self._fingerprint = fingerprint
                self._set_compute_dtype(self.dtype)
