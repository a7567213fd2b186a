"""What each method adds."""

import numpy as np
import pytest
import torch
from helpers import (
    build_small_victim,
    compute_attacked_metrics,
    compute_metrics,
    compute_perturbation,
    create_search,
    get_attacked_scenes,
    run_attack,
)
from torchvision.ops import box_iou

from mmdet_sar_adv.attacks import AttackExecutor, build_attack
from mmdet_sar_adv.attacks.methods.apgd import get_checkpoint_iterations
from mmdet_sar_adv.errors import InputError
from mmdet_sar_adv.victims import Victim


def compute_psnr(result):
    return 10 * np.log10(255**2 / np.square(compute_perturbation(result)).mean())


def test_naa_guide_outperforms_one_sign_step(victim, scenes):
    naa = build_attack('naa')
    search = create_search(naa, victim, scenes)
    guided = search.value(naa.compute_guide(search)).mean()
    stepped = search.value(build_attack('fgsm').search(search)).mean()
    assert guided > stepped > search.value(search.budget.clean).mean()


def test_naa_screening_raises_the_loss_of_each_image(victim, scenes):
    losses = []
    for samples in (1, 8):
        naa = build_attack(dict(type='NAA', eps=16, samples=samples))
        search = create_search(naa, victim, scenes)
        noise = naa.screen_noise(search, search.budget.clean)
        losses.append(search.value(search.budget.clean + noise))
        assert noise.std().item() == pytest.approx(16 * naa.spread, rel=0.05)
    assert (losses[1] >= losses[0]).all()
    assert (losses[1] > losses[0]).float().mean() > 0.5


def test_naa_loss_grows_with_phi(victim, scenes):
    losses = []
    for phi in (0, 0.2, 0.8):
        naa = build_attack(dict(type='NAA', phi=phi))
        search = create_search(naa, victim, scenes)
        losses.append(search.value(x := naa.search(search)).mean())
        assert (x - search.budget.clean).mean().abs() < 0.4
    assert losses == sorted(losses)
    assert losses[2] > 1.5 * losses[0]


def test_tim_is_smoother_than_mi(victim, scenes):
    tim, mi = (
        np.abs(np.diff(compute_perturbation(run_attack(victim, scenes[:1], name)[0]), axis=0))
        for name in ('tim', 'mi')
    )
    assert tim.mean() < mi.mean() / 2


def test_sini_differentiates_by_the_unscaled_image(victim, scenes):
    sini = build_attack('sini')
    search = create_search(sini, victim, scenes[:1])
    search = search.with_objective(lambda _, pixels, __: pixels[:, 0].square().sum()[None] / 2)
    x = search.budget.clean
    expected = sum(2.0**-i * (127.5 + (x - 127.5) / 2**i) for i in range(5))
    torch.testing.assert_close(sini.compute_gradient(search, x), expected)


def test_ni_looks_ahead_by_the_momentum(victim, scenes):
    ni, points = build_attack(dict(type='NI', eps=4, steps=2)), []
    search = create_search(ni, victim, scenes[:1])
    search.gradient = lambda x, progress: (points.append(x), torch.ones_like(x))
    ni.search(search)
    assert (points[1] - points[0]).mean().item() == pytest.approx(2 + 2, abs=0.01)


@pytest.mark.parametrize('floor', [34, 50])
def test_rap_stays_above_its_psnr_floor_after_rounding(victim, scenes, floor):
    results = run_attack(victim, scenes, 'rap', eps=16, psnr=floor)
    assert floor <= min(map(compute_psnr, results)) < floor + 1


def test_rap_by_default_is_bounded_only_by_its_psnr_floor(victim, scenes, clean):
    results = run_attack(victim, scenes, 'rap')
    assert min(map(compute_psnr, results)) >= 30
    assert max(np.abs(compute_perturbation(result)).max() for result in results) > 40
    assert compute_metrics(victim, get_attacked_scenes(results))['ap50'] < clean['ap50'] - 0.5
    with pytest.raises(InputError, match='psnr=None needs an eps'):
        build_attack(dict(type='RAP', psnr=None))


def test_rap_label_loss_lowers_scores_and_shape_loss_moves_boxes(victim, scenes, clean):
    def count_detections(loss):
        results = run_attack(victim, scenes, 'rap', eps=8, losses=(loss,))
        return sum(
            (image.scores > 0.4).sum() for image in victim.detect(get_attacked_scenes(results))
        )

    assert count_detections('label') < count_detections('shape')
    objective = dict(type='RAP', losses='shape')
    metrics = compute_attacked_metrics(victim, scenes, 'pgd', eps=8, objective=objective)
    assert metrics['ap75'] < clean['ap75'] / 2


def test_rap_reads_only_the_rpn(scenes):
    victim, settings = (
        build_small_victim('faster'),
        dict(steps=2, objective=dict(type='RAP', score=0)),
    )
    before = compute_perturbation(run_attack(victim, scenes[3:4], 'rap', **settings)[0])
    for parameter in victim.model.roi_head.parameters():
        parameter.data.normal_()
    after = compute_perturbation(run_attack(victim, scenes[3:4], 'rap', **settings)[0])
    assert before.any() and np.array_equal(before, after)


def test_surrogate_perturbations_are_summed_and_transfer(tiny_detector, victim, scenes, clean):
    sources = [dict(config=tiny_detector.config, checkpoint=tiny_detector.checkpoint)] * 2
    results = run_attack(
        build_small_victim('fcos'), scenes, 'rap', eps=16, psnr=32, sources=sources
    )
    assert min(map(compute_psnr, results)) >= 32
    assert compute_metrics(victim, get_attacked_scenes(results))['ap50'] < clean['ap50'] - 0.1


def test_cw_hides_ships_with_a_smaller_norm_than_a_sign_attack(victim, scenes):
    cw = run_attack(victim, scenes, 'cw', eps=24)
    bim = run_attack(victim, scenes, 'bim', eps=24, objective='margin')
    assert compute_metrics(victim, get_attacked_scenes(cw))['ap50'] < 0.2
    cw_norms, bim_norms = (
        [np.linalg.norm(compute_perturbation(r)) for r in rs] for rs in (cw, bim)
    )
    assert np.median(np.divide(cw_norms, bim_norms)) < 0.9


def test_apgd_returns_the_best_iterate_of_each_image(victim, scenes):
    assert get_checkpoint_iterations(100) == [22, 41, 57, 70, 80, 87, 93, 99]
    apgd, values = build_attack(dict(type='APGD', objective='loss')), []
    search = create_search(apgd, victim, scenes)
    recording = search.with_objective(
        lambda *args: values.append(apgd.objective(*args)) or values[-1]
    )
    best = search.value(apgd.search(recording))
    torch.testing.assert_close(best, torch.stack(values).amax(0))
    assert (best > values[1]).all()


@pytest.mark.parametrize(
    'config',
    [dict(type='Square', steps=7), dict(type='Substitute', images=2, rounds=2, iterations=2)],
)
def test_black_box_attacks_need_only_predictions_and_count_them(config, victim, scenes):
    class Oracle:
        device, num_classes, query_count = victim.device, 1, 0

        def predict(self, images):
            self.query_count += len(images)
            return victim.adapter.predict(images)

    executor = AttackExecutor(build_attack(config), Victim(oracle := Oracle()))
    query_count = sum(result.query_count for result in executor.run(scenes[:2]))
    assert query_count + executor.fit_query_count == oracle.query_count > 5


def test_auto_returns_one_of_its_candidates_and_outperforms_rank(victim, scenes):
    results = run_attack(victim, scenes, 'auto', eps=3)
    rank = compute_attacked_metrics(victim, scenes, 'rank', eps=3)
    assert compute_metrics(victim, get_attacked_scenes(results))['ap50'] < rank['ap50']
    for result in results:
        images = [candidate.image.tobytes() for candidate in result.candidates]
        assert result.attacked.image.tobytes() in images and len(set(images)) > 1


def test_auto_skips_late_stages_for_broken_images(victim, scenes):
    def count_refined_images(eps):
        results = run_attack(victim, scenes[:6], 'auto', eps=eps, steps=4)
        return sum(result.candidates[-2] is not result.candidates[-1] for result in results)

    assert count_refined_images(64) < 4 < count_refined_images(1)


@pytest.mark.parametrize(('momentum', 'expected'), [(0, 1), (1, 3)])
def test_momentum_outweighs_one_opposite_gradient(victim, scenes, momentum, expected):
    attack = build_attack(dict(type='MI', steps=3, step_size=1, momentum=momentum))
    search, signs = create_search(attack, victim, scenes[:1]), iter([1, 1, -1])
    search.gradient = lambda x, *_: (None, torch.full_like(x, next(signs)))
    assert (attack.search(search) - search.budget.clean).median() == expected


def test_hide_leaves_fewer_ships_visible_than_rank_and_stops_early(victim, scenes):
    def count_visible_ships(results):
        count = 0
        for scene, detections in zip(
            scenes, victim.detect(get_attacked_scenes(results)), strict=True
        ):
            shown = torch.from_numpy(detections.boxes[detections.scores >= 0.5])
            count += int((box_iou(torch.tensor(scene.boxes), shown) > 0).any(1).sum())
        return count

    hide, rank = (run_attack(victim, scenes, name, eps=8, steps=10) for name in ('hide', 'rank'))
    assert count_visible_ships(hide) < count_visible_ships(rank) / 2
    (hidden,) = run_attack(victim, [min(scenes, key=lambda s: len(s.boxes))], 'hide', eps=32)
    (repeated,) = run_attack(victim, [hidden.attacked], 'hide', eps=8)
    assert compute_perturbation(hidden).any()
    assert not compute_perturbation(repeated).any() and not repeated.invalid_gradient
