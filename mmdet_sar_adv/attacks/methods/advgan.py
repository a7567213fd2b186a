"""AdvGAN (Xiao et al., arXiv 1801.02610): a generator learns to attack in one forward pass."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call

from ...datasets.collage import build_collage
from ...errors import check_number
from ...registry import ATTACKS
from ...structures import Scene
from ...threats import Budget, build_budget
from ...threats.norms import compute_norms
from ...weights import load_weights
from ..base import Attack
from ..networks import PatchDiscriminator, PerturbationGenerator
from ..preparation import prepare_scene
from ..search import Search

if TYPE_CHECKING:
    from ...victims import Victim

# The hinge starts at this fraction of the budget's L2 norm. The attack term dominates the others.
_HINGE_START, _HINGE_WEIGHT, _GAN_WEIGHT = 0.9, 1.0, 0.1
_COLLAGE_CROP_SIZE = 120


class AdvGANNetworks(nn.Module):
    """The generator and the discriminator. Their attribute names are checkpoint keys."""

    def __init__(self) -> None:
        super().__init__()
        self.generator, self.discriminator = PerturbationGenerator(), PatchDiscriminator()

    def perturb(self, budget: Budget) -> Tensor:
        """Return the generator's attacked parameters."""
        return budget.project(budget.clean + budget.scale_update(self.generator(budget.clean)))

    def compute_losses(self, attack: Attack, victim: 'Victim', scene: Scene) -> dict[str, Tensor]:
        """Return the losses of both networks. Each reaches only its own network's weights."""
        scene = prepare_scene(victim, scene, attack.threat)
        with torch.no_grad():
            budget = build_budget(attack.threat, [scene], [0], victim.device)
            search = Search(
                victim, budget, attack.objective.for_victim(victim), victim.get_model(scene)
            )
        x = self.perturb(budget)
        frozen = {name: p.detach() for name, p in self.discriminator.named_parameters()}
        real, fake = self.discriminator(budget.clean), self.discriminator(x.detach())
        generated = functional_call(self.discriminator, frozen, (x,))
        relative_norm = compute_norms(x - budget.clean) / budget.radius.clamp(min=1e-6)
        return dict(
            loss_attack=-search.evaluate(search.objective, x).sum(),
            loss_gan=_GAN_WEIGHT * (generated - 1).square().mean(),
            loss_hinge=_HINGE_WEIGHT * (relative_norm - _HINGE_START).relu().sum(),
            loss_discriminator=(real - 1).square().mean() + fake.square().mean(),
        )


def _build_example(
    victim: 'Victim', scene: Scene, scenes: Sequence[Scene], rng: np.random.Generator
) -> Scene:
    """Return a collage of the size of ``scene`` or its tiles. One ship gives too little signal."""
    windows = victim.get_tile_windows(scene.size)
    size = windows[0][:1:-1] if windows else scene.size
    crop_count = size[0] * size[1] // _COLLAGE_CROP_SIZE**2
    if scene.boxes is None or victim.is_classifier or (crop_count < 2 and not windows):
        return scene
    indices = rng.integers(len(scenes), size=max(0, crop_count - 1)).tolist()
    return build_collage([scene, *(scenes[index] for index in indices)], size, rng)


@ATTACKS.register_module()
class AdvGAN(Attack):
    """Attacks with a generator. Without a checkpoint, it first trains one on training images.

    Args:
        generator: A checkpoint of ``AdvGANTrainer``, from ``tools/train.py``.
        iterations: The number of training steps of one image each, if there is no ``generator``.
        **kwargs: See :class:`Attack`.

    Example:
        >>> attack = dict(type='AdvGAN', eps=4, generator='work_dirs/advgan/epoch_4.pth')
    """

    access = 'predictions'

    def __init__(self, generator: str | None = None, iterations: int = 400, **kwargs: Any) -> None:
        check_number('iterations', iterations, minimum=1, integer=True)
        self.training_image_count = 0 if generator else min(iterations, 400)
        super().__init__(**kwargs)
        self.iterations, self.fit_gradient_evaluation_count = (
            iterations,
            0 if generator else 2 * iterations,
        )
        if generator:
            with torch.random.fork_rng([]):
                self._pretrained = AdvGANNetworks()
            load_weights(self._pretrained, generator)

    def fit(self, victim: 'Victim', scenes: Sequence[Scene], seed: int) -> tuple[nn.Module, int]:
        """Train the generator against the victim's gradients."""
        networks, rng = AdvGANNetworks().to(victim.device), np.random.default_rng(seed)
        optimizer = torch.optim.Adam(networks.parameters(), 1e-3)
        scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, self.iterations)
        for index in np.resize(rng.permutation(len(scenes)), self.iterations).tolist():
            optimizer.zero_grad()
            scene = _build_example(victim, scenes[index], scenes, rng)
            torch.stack(
                list(networks.compute_losses(self, victim, scene).values())
            ).sum().backward()
            nn.utils.clip_grad_norm_(networks.generator.parameters(), 1)
            optimizer.step()
            scheduler.step()
        return networks, 0

    def search(self, search: Search) -> Tensor:
        """Run the generator once."""
        networks: Any = search.network or self._pretrained.to(search.budget.device)
        return networks.perturb(search.budget)
