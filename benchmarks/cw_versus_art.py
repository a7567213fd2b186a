"""Targeted C&W on chips, ours and ART's ``CarliniL2Method``, each towards the next class.

Both are scored on integer grey levels by the unmodified model. With --art-sees-rounding, ART's
classifier rounds its input too, with the gradient passed straight through.
"""

import time
from argparse import ArgumentParser

import numpy as np
import torch
from art.attacks.evasion import CarliniL2Method
from art.estimators.classification import PyTorchClassifier

from mmdet_sar_adv.attacks import build_attack
from mmdet_sar_adv.datasets import Scene
from mmdet_sar_adv.evaluation.data import find_images
from mmdet_sar_adv.victims import Victim, load_config, load_victim


class UnitRangeClassifier(torch.nn.Module):
    """The unmodified model, on pixels from 0 to 1."""

    def __init__(self, victim: Victim, rounds: bool) -> None:
        super().__init__()
        self.model, self.rounds = victim.model, rounds

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        levels = 255 * x + self.rounds * ((255 * x).round() - 255 * x).detach()
        preprocessor = self.model.data_preprocessor
        return self.model((levels - preprocessor.mean) / preprocessor.std)


def run_art_attack(
    victim: Victim, chips: list[Scene], targets: np.ndarray, rounds: bool
) -> list[Scene]:
    x = np.stack([chip.to_chw() for chip in chips]).astype(np.float32) / 255
    classifier = PyTorchClassifier(
        UnitRangeClassifier(victim, rounds),
        torch.nn.CrossEntropyLoss(),
        x.shape[1:],
        victim.adapter.num_classes,
        clip_values=(0, 1),
    )
    attack = CarliniL2Method(classifier, targeted=True, batch_size=50, verbose=False)
    return [Scene((255 * each[0]).round().astype(np.uint8)) for each in attack.generate(x, targets)]


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    for name in ('config', 'checkpoint', '--data', '--split'):
        parser.add_argument(name)
    parser.add_argument('--limit', type=int, default=100)
    parser.add_argument('--art-sees-rounding', action='store_true')
    args = parser.parse_args()
    cfg = load_config(args.config, {'model.mirror': False})  # it would only double both times
    victim = load_victim(cfg, args.checkpoint)
    records = find_images(cfg, victim, args.data, args.split, args.limit).records
    chips = [victim.crop_to_model_input(record.load(victim.loader)) for record in records]
    targets = (np.concatenate([chip.labels for chip in chips]) + 1) % victim.adapter.num_classes

    attack = build_attack(dict(type='CW', eps=255, target='next'))
    runs = dict(
        ours=lambda: [result.attacked for result in attack(victim, chips)],
        art=lambda: run_art_attack(victim, chips, targets, args.art_sees_rounding),
    )
    norms, seconds = {}, {}
    for name, run in runs.items():
        start_time = time.perf_counter()
        attacked = run()
        seconds[name] = time.perf_counter() - start_time
        reached = (
            np.concatenate([detections.labels for detections in victim.detect(attacked)]) == targets
        )
        deltas = [
            a.to_chw().astype(float) - c.to_chw() for a, c in zip(attacked, chips, strict=True)
        ]
        norms[name] = np.where(reached, list(map(np.linalg.norm, deltas)), np.nan)
        print(
            f'{name}: {reached.sum()} of {len(chips)} reach their target, with a median L2 of '
            f'{np.nanmedian(norms[name]):.1f} grey levels, in {seconds[name]:.1f} s'
        )
    both = ~np.isnan(norms['ours'] + norms['art'])
    print(
        f'On the {both.sum()} that both reach, ours has {np.median(norms["ours"][both]):.1f} and '
        f'ART {np.median(norms["art"][both]):.1f}. Time: {seconds["ours"] / seconds["art"]:.3f}'
    )


if __name__ == '__main__':
    main()
