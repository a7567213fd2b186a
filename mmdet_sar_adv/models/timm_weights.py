"""``timm://NAME`` as a checkpoint: ImageNet weights from Hugging Face."""

from mmengine.runner import CheckpointLoader

from ..errors import InputError


@CheckpointLoader.register_scheme('timm://', force=True)
def load_from_timm(filename: str, map_location: object = None) -> dict:
    """Return a timm model's state dict, whose keys match MMDetection's ResNet and MobileNetV3."""
    import timm

    try:
        return timm.create_model(
            filename.removeprefix('timm://'), pretrained=True, num_classes=0
        ).state_dict()
    except Exception as error:  # the hub's client raises many exception types
        raise InputError(f'{filename}: cannot get these weights: {error}') from error
