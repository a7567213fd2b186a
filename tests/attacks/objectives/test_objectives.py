from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import (
    build_small_victim,
    compute_attacked_metrics,
    compute_perturbation,
    create_search,
    get_attacked_scenes,
    run_attack,
)

from mmdet_sar_adv.attacks import build_attack
from mmdet_sar_adv.attacks.objectives import Objective, Rank
from mmdet_sar_adv.registry import OBJECTIVES, build_from_registry
from mmdet_sar_adv.structures import Instances

SHIP, ELSEWHERE = [10.0, 10, 30, 30], [60.0, 60, 80, 80]


def build_instances(boxes, logits=None):
    logits = torch.tensor(logits or [0.0] * len(boxes))
    return torch.tensor(boxes).view(-1, 4), logits, torch.zeros(len(boxes), dtype=torch.long)


def evaluate_rank(boxes, logits, **settings):
    candidates, targets = build_instances(boxes, logits), build_instances([SHIP])
    return Rank(**settings).evaluate(Instances.stack([candidates]), Instances.stack([targets]))


def test_rank_rewards_false_alarms_and_penalizes_matches():
    reference = evaluate_rank([SHIP, ELSEWHERE], [1.0, 1.0])
    assert evaluate_rank([SHIP, ELSEWHERE], [1.0, 2.0]) > reference
    assert evaluate_rank([SHIP, ELSEWHERE], [2.0, 1.0]) < reference


def test_rank_ignores_false_alarms_that_nms_removes():
    duplicated = evaluate_rank([SHIP, ELSEWHERE, ELSEWHERE], [1.0, 2.0, 1.5])
    torch.testing.assert_close(duplicated, evaluate_rank([SHIP, ELSEWHERE], [1.0, 2.0]))


def test_rank_discounts_a_match_that_a_false_alarm_suppresses():
    arguments = [[10.0, 10, 36, 36], [10.0, 10, 41, 41]], [1.0, 4.0]
    assert evaluate_rank(*arguments) > evaluate_rank(*arguments, shielding=0) + 1


@pytest.mark.parametrize(
    'name', ['rank', 'hide', 'vanish', 'fabricate', 'mislabel', 'margin', 'rap']
)
def test_padding_does_not_change_a_value(name):
    objective = build_from_registry(OBJECTIVES, name)
    candidates = [build_instances([SHIP, ELSEWHERE], [1.0, 0.5]), build_instances([SHIP] * 5)]
    candidates[0][2][1] = 1  # a second class, for mislabel
    targets = [build_instances([SHIP]), build_instances([SHIP, ELSEWHERE, SHIP])]
    padded, alone = (
        objective.evaluate(Instances.stack(candidates[:count]), Instances.stack(targets[:count]))
        for count in (2, 1)
    )
    assert alone != 0
    torch.testing.assert_close(padded[:1], alone)


def test_rap_gradient_is_that_of_the_published_loss():
    logits, offsets = torch.tensor([2.0, 1.0, -1.0, 3.0]), torch.arange(16.0).view(4, 4) / 10
    inputs = logits.requires_grad_(), offsets.requires_grad_()
    boxes, _, labels = build_instances([SHIP, SHIP, SHIP, ELSEWHERE])
    candidates = replace(Instances.stack([(boxes, logits, labels)]), offsets=offsets[None])
    targets = Instances.stack([build_instances([SHIP])])
    actual = build_from_registry(OBJECTIVES, 'rap').evaluate(candidates, targets).sum()
    # The third proposal scores below 0.4, and the fourth misses the ship.
    expected = -(logits[:2].sigmoid().log().sum() + (offsets[:2] - 1e5).square().sum())
    torch.testing.assert_close(*(torch.autograd.grad(y, inputs) for y in (actual, expected)))


def test_per_image_objective_receives_unpadded_instances(victim, scenes):
    box_counts = []

    class LowerScores(Objective):
        def of_candidates(self, found, boxes, labels):
            box_counts.append(len(boxes))
            return -found.logits.sigmoid().sum()

    results = run_attack(victim, scenes[:4], 'fgsm', objective=LowerScores())
    assert box_counts == [len(scene.boxes) for scene in scenes[:4]]
    assert all(compute_perturbation(result).any() for result in results)


def test_vanish_and_fabricate_change_the_detection_count(victim, scenes):
    def count_detections(images):
        return sum((detections.scores > 0.3).sum() for detections in victim.detect(images))

    fewer, more = (
        count_detections(
            get_attacked_scenes(run_attack(victim, scenes, 'pgd', eps=12, objective=o))
        )
        for o in ('vanish', 'fabricate')
    )
    assert 2 * fewer < count_detections(scenes) < more / 2


def test_mislabel_raises_the_target_class(scenes, device):
    victim = build_small_victim('retinanet', device=device)
    scene = replace(scenes[3], labels=np.arange(len(scenes[3].boxes)) % 3)
    attack = build_attack(dict(type='BIM', eps=8, objective=dict(type='Mislabel', target=2)))
    search = create_search(attack, victim, [scene])
    assert search.value(attack.search(search)) > search.value(search.budget.clean)


def test_rank_leaves_less_ap50_than_the_training_loss(victim, scenes):
    rank, pgd = (compute_attacked_metrics(victim, scenes, name)['ap50'] for name in ('rank', 'pgd'))
    assert rank < pgd - 0.03
