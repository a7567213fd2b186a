import numpy as np
import pytest
import torch
from framework_helpers import TORCHVISION_DETECTORS, build_torchvision_detector
from helpers import create_search

from mmdet_sar_adv.attacks import build_attack
from mmdet_sar_adv.datasets.synthetic import generate_synthetic_scene, write_synthetic_dataset
from mmdet_sar_adv.errors import InputError
from mmdet_sar_adv.evaluation import benchmark
from mmdet_sar_adv.structures import Scene
from mmdet_sar_adv.victims import Victim

SCENE = generate_synthetic_scene(3, 128)
IMAGE = (np.atleast_3d(SCENE.image)[:, :101] * [1, 0.8, 0.5]).astype(np.uint8)
RGB = torch.from_numpy(IMAGE[..., ::-1].copy()).permute(2, 0, 1) / 255


@pytest.mark.parametrize('name', TORCHVISION_DETECTORS)
def test_detections_equal_the_models_own(name):
    model = build_torchvision_detector(name)
    with torch.no_grad():
        (expected,) = model([RGB])
    is_object = expected['labels'] > 0
    (actual,) = Victim(model.train()).detect([Scene(IMAGE)])
    assert model.training and is_object.sum() >= 3
    assert np.array_equal(actual.boxes, expected['boxes'][is_object])
    assert np.array_equal(actual.scores, expected['scores'][is_object])
    assert np.array_equal(actual.labels, expected['labels'][is_object] - 1)


@pytest.mark.parametrize('name', TORCHVISION_DETECTORS)
def test_loss_equals_the_training_loss_with_frozen_statistics(name):
    model = build_torchvision_detector(name)
    boxes = np.float32([[10, 12, 30, 28], [50, 60, 85, 90]])
    scenes = [Scene(IMAGE, boxes, np.array([1, 0])), Scene(IMAGE, boxes[:0], np.zeros(0, int))]
    search = create_search(build_attack('pgd'), Victim(model, precision='float32'), scenes)
    actual = search.batch.compute_losses(search.budget.render(search.budget.clean))
    assert {'loss_cls', 'loss_bbox'} <= actual.keys()
    model.train().backbone.eval()
    for index, scene in enumerate(scenes):
        target = dict(boxes=torch.tensor(scene.boxes), labels=torch.tensor(scene.labels) + 1)
        model.transform.eval()  # a random choice of size would advance the generator
        torch.manual_seed(search.batch.seeds[index])
        expected = [loss.item() for loss in model([RGB], [target]).values()]
        assert [loss[index].item() for loss in actual.values()] == pytest.approx(expected, 1e-3)


@pytest.mark.parametrize(
    ('label_count', 'classes', 'first_label'),
    [(1, None, 0), (2, None, 1), (2, ['ship'], 1), (2, ['ship', 'buoy'], 0)],
)
def test_label_zero_is_a_class_only_without_room_for_a_background(
    label_count, classes, first_label
):
    victim = Victim(build_torchvision_detector('retinanet', label_count), classes=classes)
    assert victim.adapter.first_label == first_label
    assert victim.adapter.num_classes == label_count - first_label


def test_invalid_settings_name_the_cause():
    model = build_torchvision_detector('faster', 2)
    with pytest.raises(InputError, match=r'FasterRCNN has 1 class\(es\) besides the background'):
        Victim(model, classes=['background', 'ship'])
    with pytest.raises(InputError, match='imgsz: only an Ultralytics model'):
        Victim(model, imgsz=640)
    with pytest.raises(InputError, match=r'has torch\.float16 weights'):
        Victim(model.half())


def test_benchmark_resumes_only_for_the_same_weights_and_thresholds(tmp_path):
    write_synthetic_dataset(tmp_path / 'data', train=1, test=2)
    model = build_torchvision_detector('retinanet', 2)
    options = dict(out=tmp_path / 'out', data=tmp_path / 'data', attacks=['none'])
    content = benchmark(Victim(model), **options)
    assert content['detector']['config'] == 'RetinaNet' and 'torchvision' in content['versions']
    assert benchmark(Victim(model), **options)['rows'] == content['rows']
    model.nms_thresh = 0.3
    with pytest.raises(InputError, match=r'made with another settings\.'):
        benchmark(Victim(model), **options)
    model.backbone.stages[0][0].bias.data += 1
    with pytest.raises(InputError, match='made with another settings and weights'):
        benchmark(Victim(model), **options)
    with pytest.raises(InputError, match='tile=512 does not apply to a Victim'):
        benchmark(Victim(model), **options, tile=512)
    with pytest.raises(InputError, match=r'RetinaNet: .* goes into Victim\(model\)'):
        benchmark(model, **options)
