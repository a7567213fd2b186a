"""Loading checkpoints, and checking that they match a model."""

from collections.abc import Mapping
from pathlib import Path

from mmengine.runner import CheckpointLoader
from torch import Tensor, nn

from .compat import use_safe_loader
from .errors import InputError

_IGNORED_SUFFIXES = ('num_batches_tracked', 'data_preprocessor.mean', 'data_preprocessor.std')


def read_checkpoint(checkpoint: str | Path) -> dict:
    """Read a checkpoint onto the CPU without running code from it."""
    use_safe_loader()
    return CheckpointLoader.load_checkpoint(str(checkpoint), 'cpu', logger='silent')


def _get_state_dict(content: Mapping, prefix: str) -> dict:
    state = content.get('state_dict', content)
    return {str(key).removeprefix(prefix): value for key, value in state.items()}


def validate_state_dict(
    model: nn.Module, content: Mapping, name: str | Path, parts: tuple[str, ...] = ()
) -> dict:
    """Return the weights of a checkpoint, after checking them against ``model``.

    Args:
        model: The model that will receive the weights.
        content: A checkpoint or a state dict.
        name: The checkpoint's name in error messages.
        parts: The prefixes of the keys whose names and shapes must match; by default all keys.

    Raises:
        InputError: A key or shape differs, or a weight is not finite.
    """
    weights, expected_state = _get_state_dict(content, 'module.'), model.state_dict()
    parameter_names = {key for key, _ in model.named_parameters()}
    mismatches = {key: 'is missing' for key in expected_state if key not in weights}
    for key, value in weights.items():
        if key not in expected_state:
            mismatches[key] = 'is not in the model'
        elif (shape := tuple(getattr(value, 'shape', ()))) != expected_state[key].shape:
            mismatches[key] = f'has shape {shape}, not {tuple(expected_state[key].shape)}'
        elif isinstance(value, Tensor):
            # Buffers such as attention masks may hold infinities.
            is_invalid = ~value.isfinite() if key in parameter_names else value.isnan()
            if is_invalid.any():
                raise InputError(
                    f'{name}: {key} holds NaN or infinite values, so the training has diverged. '
                    'Use an earlier checkpoint'
                )
    keys = [key for key in mismatches if key.startswith(parts or '')]
    if keys := [key for key in keys if not key.endswith(_IGNORED_SUFFIXES)]:
        raise InputError(
            f'{name} does not fit the config: {keys[0]} {mismatches[keys[0]]} '
            f'({len(keys)} tensors differ)'
        )
    return weights


def load_weights(model: nn.Module, checkpoint: str | Path, prefix: str = '') -> dict:
    """Load a checkpoint whose keys, less ``prefix``, match ``model``, and return its content."""
    content = read_checkpoint(checkpoint)
    weights = validate_state_dict(model, _get_state_dict(content, prefix), checkpoint)
    model.load_state_dict(weights, strict=False)
    return content
