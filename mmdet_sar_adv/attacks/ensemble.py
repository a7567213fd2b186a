"""Combines the perturbations that were made on several surrogate models."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from ..structures.image_batch import stack_arrays
from ..threats import ThreatModel, build_budget
from ..threats.norms import compute_norms, normalize
from .result import AttackResult


def ensemble_perturbations(threat: ThreatModel, results: Sequence[AttackResult]) -> AttackResult:
    """Sum the perturbations of one image, and scale the sum to their mean L2 norm."""
    budget = build_budget(threat, [results[0].clean], [0], torch.device('cpu'))
    images = stack_arrays([result.attacked.image for result in results], budget.device)
    deltas = images[:, : budget.clean.shape[1]].float() - budget.clean
    norm = compute_norms(deltas).double().mean(0, True).float()
    x = budget.project(budget.clean + normalize(deltas.sum(0, True)) * norm)
    return replace(
        results[0],
        attacked=budget.to_scenes(budget.round_within(x, norm))[0],
        query_count=sum(result.query_count for result in results),
        invalid_gradient=any(result.invalid_gradient for result in results),
        candidates=(),
        penultimate_image=None,
    )
