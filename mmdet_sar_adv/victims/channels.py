"""Converts OpenCV's channels for the networks that take RGB or one grey channel."""

from torch import Tensor, nn

from ..errors import InputError

_BLUE_LUMA, _RED_LUMA = 0.114, 0.299  # as in ``cv2.COLOR_BGR2GRAY``


def get_input_channel_count(model: nn.Module) -> int:
    """Return the channel count of the first convolution of ``model``, which must be 1 or 3."""
    count = next((m.in_channels for m in model.modules() if isinstance(m, nn.Conv2d)), 3)
    if count not in (1, 3):
        raise InputError(f'The model takes {count} channels. Only 1 and 3 are supported')
    return count


def convert_to_rgb(images: Tensor, channel_count: int) -> Tensor:
    """Convert (N, 1 or 3, H, W) grey or BGR ``images`` to RGB, or to grey for one channel."""
    if images.shape[1] == 1:
        return images.expand(-1, channel_count, -1, -1)
    if images.shape[1] != 3:
        raise InputError(f'The image has {images.shape[1]} channels, and the model takes 1 or 3')
    if channel_count == 3:
        return images.flip(1)
    blue, green, red = images.split(1, 1)
    return green + _BLUE_LUMA * (blue - green) + _RED_LUMA * (red - green)
