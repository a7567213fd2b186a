"""The set of images that an attack searches."""

import copy
import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from ..structures import ImageBatch, Scene
from ..structures.image_batch import stack_arrays
from .norms import clip_l2_norm, compute_norms, normalize
from .threat_model import ThreatModel


class Budget:
    """A threat model applied to a batch, with independent bounds for each pixel.

    An attack optimises parameters of shape (N, P, H, W) in grey levels, and :meth:`render` turns
    them into pixels. P is 1 if the channels share one perturbation. Step sizes are fractions of
    ``eps``, so one step rule serves every norm.

    Args:
        threat: The threat model.
        scenes: The images, with equal type and channel count.
        images: The same images on the device, with their seeds.
        shared_channels: Whether all channels receive the same perturbation.

    Attributes:
        clean: The parameters of the clean images.
        mask: (N, 1, H, W), 1 where a pixel may change and 0 elsewhere.
        lower: The lower bound of each parameter.
        upper: The upper bound of each parameter.
        unit: The distance of a step of size 1.
    """

    def __init__(
        self,
        threat: ThreatModel,
        scenes: Sequence[Scene],
        images: ImageBatch,
        shared_channels: bool = False,
    ) -> None:
        self.threat, self.scenes, self.images = threat, scenes, images
        self.device, self.is_integer = images.pixels.device, not images.pixels.is_floating_point()
        self._generators: dict[int, torch.Generator] = {}
        self.shared_channels = shared_channels
        pixels = images.pixels.to(torch.float32, memory_format=torch.contiguous_format)
        self.clean = pixels[:, :1].contiguous() if shared_channels else pixels
        # Chroma noise is a constant offset of each channel from the first.
        self._chroma: Tensor | None = None
        if pixels.shape != self.clean.shape and any(len(scene.to_chw()) > 1 for scene in scenes):
            self._chroma = pixels - self.clean
        if threat.region == 'image' and all(scene.padding is None for scene in scenes):
            self.mask = images.valid_mask.float()
        else:
            self.mask = self._stack([threat.build_region_mask(scene) for scene in scenes])

        decrease, increase = self._compute_limits()
        self.unit = increase if threat.norm == 'db' else threat.eps
        # Augmentation can leave floats outside 0..255; those are not moved further out.
        limits = [pixels.clamp(min=0).clamp(max=decrease), (255 - pixels).clamp(min=0)]
        limits[1] = limits[1].clamp(max=increase)
        limits = [limit.floor() if self.is_integer else limit for limit in limits]
        limits = [limit.amin(1, True) if shared_channels else limit for limit in limits]
        self.lower = self.clean - limits[0] * self.mask
        self.upper = self.clean + limits[1] * self.mask
        if isinstance(self.unit, Tensor):
            self.unit = self.unit[:, : self.clean.shape[1]]

    def _stack(self, arrays: Sequence) -> Tensor:
        return stack_arrays(arrays, self.device).float().contiguous()

    def _compute_limits(self) -> list:
        """Return the largest decrease and increase of a pixel, as numbers or tensors."""
        if self.threat.norm != 'db':
            return [self.threat.eps] * 2
        gain = 10 ** (self.threat.eps / 20)
        return [
            self._stack([s.compute_gain_delta(factor).transpose(1, 2, 0) for s in self.scenes])
            for factor in (1 / gain, gain)
        ]

    def select(self, indices: list[int]) -> 'Budget':
        """Return the budget of the images at ``indices``."""
        subset = copy.copy(self)
        for name, value in vars(self).items():
            if isinstance(value, Tensor):
                setattr(subset, name, value[indices])
        subset.scenes = [self.scenes[index] for index in indices]
        subset.images, subset._generators = self.images.select(indices), {}
        return subset

    def render(self, x: Tensor) -> Tensor:
        """Return the (N, C, H, W) pixels for the parameters ``x``, differentiably."""
        return x.expand_as(self.images.pixels) if self._chroma is None else x + self._chroma

    def get_generator(self, index: int) -> torch.Generator:
        """Return the random number generator of one image."""
        if index not in self._generators:
            generator = torch.Generator(self.device)
            self._generators[index] = generator.manual_seed(self.images.seeds[index])
        return self._generators[index]

    def draw_noise(self, sampler: Callable[..., Tensor] = torch.randn) -> Tensor:
        """Sample from each image's own generator, independently of the rest of the batch."""
        noise = torch.zeros_like(self.clean)
        for index, (height, width) in enumerate(self.images.sizes):
            shape, generator = (noise.shape[1], height, width), self.get_generator(index)
            noise[index, :, :height, :width] = sampler(
                shape, generator=generator, device=self.device
            )
        return noise

    def draw_speckle(self, looks: int) -> Tensor:
        """Sample amplitude factors: the root of the mean of ``looks`` exponential intensities."""
        intensities = (-(1 - self.draw_noise(torch.rand)).log() for _ in range(looks))
        return (sum(intensities, torch.zeros(())) / looks).sqrt()

    def random_point(self, fraction: float = 1) -> Tensor:
        """Sample uniformly from ``fraction`` of the budget."""
        noise = 2 * self.draw_noise(torch.rand) - 1
        return self.project(self.clean + fraction * self.unit * noise)

    def scale_update(self, update: Tensor) -> Tensor:
        """Scale ``update``, whose entries are about 1 for a step of size 1, to grey levels."""
        return self.unit * update

    def compute_direction(self, gradient: Tensor) -> Tensor:
        """Return the steepest step of size 1."""
        return self.unit * gradient.sign()

    @property
    def radius(self) -> Tensor:
        """The (N, 1, 1, 1) L2 norm of a step of size 1."""
        return compute_norms(self.compute_direction(torch.ones_like(self.clean)) * self.mask)

    def step(self, x: Tensor, gradient: Tensor, size: Tensor | float) -> Tensor:
        """Take the steepest step of ``size`` times ``eps`` from ``x``, and project it."""
        return self.project(x + size * self.compute_direction(gradient))

    def project(self, x: Tensor) -> Tensor:
        """Return the nearest point within the budget."""
        return x.clamp(self.lower, self.upper)

    def round(self, x: Tensor) -> Tensor:
        """Return the nearest point within the budget that the stored type can hold."""
        return self.project(x).round() if self.is_integer else self.project(x)

    def round_within(self, x: Tensor, limit: Tensor) -> Tensor:
        """Round so that the L2 norm of the perturbation is at most ``limit``, and close to it.

        Rounding each pixel alone would erase a diffuse perturbation, or exceed the limit.
        """
        delta = clip_l2_norm(x - self.clean, limit)
        if not self.is_integer:
            return self.clean + delta
        floor, ceiling = delta.abs().floor(), delta.abs().ceil()
        slack = limit.double().square() * (1 + 1e-12) - floor.double().square().sum((1, 2, 3), True)
        order = (delta.abs() - floor).flatten(1).argsort(dim=1, descending=True, stable=True)
        costs = (ceiling.square() - floor.square()).flatten(1).gather(1, order).double().cumsum(1)
        fits = costs <= slack.flatten(1)
        rounds_up = torch.zeros_like(fits).scatter(1, order, fits).view_as(x)
        return self.clean + delta.sign() * torch.where(rounds_up, ceiling, floor)

    def _compute_excess(self, x: Tensor) -> Tensor:
        return compute_norms(x - x.clamp(self.lower, self.upper), math.inf)

    def to_images(self, x: Tensor) -> ImageBatch:
        """Round ``x``, verify the budget, and return the images in their stored type.

        Raises:
            RuntimeError: If the rounded image is outside the budget or not finite.
        """
        x = self.round(x.detach())
        for scene, excess in zip(
            self.scenes, self._compute_excess(x).flatten().tolist(), strict=True
        ):
            if not excess <= 1e-3:
                raise RuntimeError(
                    f'Image {scene.key!r}: the perturbation exceeds eps={self.threat.eps:g} '
                    f'(norm={self.threat.norm!r}) by {excess:.3g}'
                )
        return self.images.with_pixels(self.render(x))

    def get_markers(self, x: Tensor) -> Sequence[np.ndarray | None]:
        """Return for each image the (M, 2) points that describe ``x``, if it consists of points."""
        return [None] * len(x)

    def to_scenes(self, x: Tensor) -> list[Scene]:
        """Return :meth:`to_images` as scenes on the host."""
        pairs = zip(self.scenes, self.to_images(x).to_arrays(), strict=True)
        return [scene.with_image(image.reshape(scene.image.shape).copy()) for scene, image in pairs]


class L2Budget(Budget):
    """A :class:`Budget` that bounds the L2 norm of each image's perturbation."""

    def _compute_limits(self) -> list:
        return [255, 255]

    def _compute_excess(self, x: Tensor) -> Tensor:
        excess = compute_norms(x - self.clean) - self.threat.eps * 1.00001
        return excess.maximum(super()._compute_excess(x))

    def random_point(self, fraction: float = 1) -> Tensor:
        """Sample from the sphere, which holds nearly all the volume of the ball."""
        return self.step(self.clean, self.draw_noise(), fraction)

    def scale_update(self, update: Tensor) -> Tensor:
        """Mask ``update`` and rescale it to L2 norm ``eps``."""
        return self.unit * normalize(update * self.mask)

    compute_direction = scale_update  # type: ignore[assignment]

    def project(self, x: Tensor) -> Tensor:
        """Clamp to the pixel bounds, then scale into the ball."""
        return self.clean + clip_l2_norm(super().project(x) - self.clean, self.threat.eps)

    def round(self, x: Tensor) -> Tensor:
        """Project, and round without exceeding the norm."""
        x = self.project(x)
        return self.round_within(x, compute_norms(x - self.clean).clamp(max=self.threat.eps))
