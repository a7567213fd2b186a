import pytest
import torch

from mmdet_sar_adv.models.denoiser import compute_ssim


def test_ssim_matches_reference_values():
    image = 255 * torch.rand(1, 1, 16, 16, generator=torch.Generator().manual_seed(0))
    assert compute_ssim(image, image) == pytest.approx(1, abs=1e-4)
    flat = torch.ones_like(image)
    assert compute_ssim(100 * flat, 50 * flat) == pytest.approx(0.8, abs=1e-3)
    assert compute_ssim(image, 255 - image) < -0.9
