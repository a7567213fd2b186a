import numpy as np
import pytest
import torch
from corruption_helpers import corrupt_image
from torch.utils._python_dispatch import TorchDispatchMode

from mmdet_sar_adv.cli.parser import CORRUPTION_NAMES
from mmdet_sar_adv.corruptions import SUITE, SUITE_VERSION, Corruption, build_corruptions
from mmdet_sar_adv.corruptions.batch import CorruptionBatch, estimate_background
from mmdet_sar_adv.corruptions.random_fields import RandomFields
from mmdet_sar_adv.errors import InputError

# The parameters, then the mean and the standard deviation of the change to a pattern at severity 4.
VERSION_1 = dict(
    speckle=((16, 8, 4, 2, 1), -2.776, 17.313),
    blur=((0.5, 1, 1.5, 2, 3), 0.002, 15.243),
    contrast=((0.8, 0.6, 0.4, 0.3, 0.2), 0.047, 19.893),
    resolution=((1.5, 2, 3, 4, 6), 0.009, 14.963),
    jpeg=((50, 30, 20, 10, 5), -2.149, 12.020),
    correlated_speckle=((16, 8, 4, 2, 1), -2.312, 17.350),
    noise_floor=((-6, -3, 0, 3, 6), 27.409, 21.832),
    sea_clutter=((20, 10, 4, 2, 1), -4.109, 12.796),
    defocus=((0.5, 1, 2, 3, 4), 2.016, 14.024),
    sidelobes=((-20, -16, -13, -10, -7), 2.965, 9.919),
    ghosts=((-20, -15, -11, -8, -5), 9.336, 9.561),
    interference=((-9, -6, -3, 0, 3), 13.546, 16.117),
    scalloping=((1, 2, 4, 6, 8), 3.776, 12.677),
)


def create_pattern():
    rows, columns = np.mgrid[:64, :80]
    image = 20 + (7 * rows**2 + 13 * columns**2 + rows * columns) % 41
    image[24:32, 30:50] += 150
    return image.astype(np.uint8)


@pytest.mark.parametrize('name', SUITE)
def test_suite_is_frozen(device, name):
    """A change that fails this test needs a new ``SUITE_VERSION``."""
    assert SUITE_VERSION == 1 and list(SUITE) == list(VERSION_1) == CORRUPTION_NAMES.split()
    parameters, *statistics = VERSION_1[name]
    change = corrupt_image(create_pattern(), name, 4, device, 'random') - 1.0 * create_pattern()
    assert SUITE[name].parameters == parameters
    tolerance = 0.1 if name == 'jpeg' else 0.005  # builds of libjpeg differ
    assert [change.mean(), change.std()] == pytest.approx(statistics, abs=tolerance)


class OperatorCounter(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.count += 1
        return function(*args, **kwargs or {})


@pytest.mark.parametrize('name', [name for name in SUITE if name != 'jpeg'])
def test_models_are_batched_and_read_nothing_on_the_host(name):
    counts = []
    for image_count, device in ((2, 'meta'), (2, 'cpu'), (16, 'cpu')):
        values = torch.ones(image_count, 1, 20, 24, device=device)
        sizes = torch.tensor([[20, 24]] * image_count, device=device)
        fields = RandomFields(torch.arange(image_count, dtype=torch.int32, device=device))
        with OperatorCounter() as counter:
            background = estimate_background(values, values > 0)
            batch = CorruptionBatch(values, values > 0, background, background, sizes, fields)
            assert Corruption(name, 5).apply(batch).shape == values.shape
        counts.append(counter.count)
    assert counts[1] == counts[2]


def test_groups_expand_without_duplicates():
    assert len(build_corruptions('all')) == 65
    corruptions = build_corruptions(['ghosts', 'basic', 'blur'], [5, 1, 5])
    expected = ['ghosts', 'speckle', 'blur', 'contrast', 'resolution', 'jpeg']
    assert corruptions == [Corruption(name, s) for name in expected for s in (1, 5)]


@pytest.mark.parametrize(
    ('arguments', 'message'),
    [
        (['fog'], "corruption='fog': choose from all, basic, speckle"),
        ([[]], r'names=\[\]: give at least one'),
        (['blur', [0]], 'severity=0: must be an integer from 1 to 5'),
        (['blur', 2.5], 'severity=2.5'),
        (['blur', ()], r'severities=\(\)'),
        (['blur', 1, 'up'], "azimuth_axis='up'"),
    ],
)
def test_invalid_settings_are_named(arguments, message):
    with pytest.raises(InputError, match=message):
        build_corruptions(*arguments)
