import json
import os
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from framework_helpers import CLASSES, build_yolo, save_yolo
from helpers import compute_perturbation, create_search, run_attack
from mmdet.registry import TRANSFORMS
from torch import nn

from mmdet_sar_adv import load_victim
from mmdet_sar_adv.attacks import build_attack
from mmdet_sar_adv.cli import main
from mmdet_sar_adv.compat import checkpoints
from mmdet_sar_adv.compat import ultralytics as ultralytics_compat
from mmdet_sar_adv.datasets.synthetic import generate_synthetic_scene
from mmdet_sar_adv.errors import InputError
from mmdet_sar_adv.structures import Scene
from mmdet_sar_adv.victims import Victim

pytest.importorskip('ultralytics')

SCENE = generate_synthetic_scene(3, 128)
GREY_IMAGE = np.atleast_3d(SCENE.image)[:75, :, :1]
IMAGE = (GREY_IMAGE * [1, 0.8, 0.5]).astype(np.uint8)


@pytest.fixture(scope='module')
def checkpoint(tmp_path_factory):
    return save_yolo(tmp_path_factory.mktemp('yolo') / 'best.pt', build_yolo('yolov8'))


@pytest.fixture(params=[True, False], ids=['weights_only', 'torch before 2.6'])
def unpickler(request, monkeypatch):
    if not request.param:
        monkeypatch.setattr(checkpoints, 'has_weights_only_default', lambda: False)


@pytest.mark.parametrize(
    ('name', 'channel_count', 'options'),
    [
        ('yolov8', 3, dict(imgsz=(70, 160), rect=False, iou=0.3, agnostic_nms=True)),
        ('yolo11', 1, {}),
        ('yolov10', 3, dict(nms=False)),
        ('yolo26', 3, dict(nms=False, max_det=20)),
        ('yolo26', 3, {}),
        ('yolov8-obb', 3, {}),
        ('yolo26-obb', 3, dict(nms=False)),
    ],
)
def test_detections_equal_the_predictors(name, channel_count, options, tmp_path, monkeypatch):
    monkeypatch.setenv('YOLO_OFFLINE', '1')
    monkeypatch.setattr(torch, 'set_num_threads', lambda _: None)  # the predictor would keep it
    path = save_yolo(tmp_path / 'best.pt', build_yolo(name, channel_count))
    image = IMAGE if channel_count == 3 else GREY_IMAGE
    (actual,) = load_victim(path, device='cpu', **options).detect([Scene(image)])
    from ultralytics import YOLO

    settings = dict(conf=0.001, iou=0.7, max_det=300, device='cpu', verbose=False) | options
    (result,) = YOLO(path).predict(image, **settings)
    expected = (result.obb if name.endswith('obb') else result.boxes).data.numpy()
    assert len(expected) >= 3 and expected[0, -2] < 0.99
    np.testing.assert_allclose(np.column_stack(actual), expected, 1e-5, 1e-6)


@pytest.mark.parametrize(('name', 'branch'), [('yolov8', None), ('yolo26', 'one2one')])
def test_loss_equals_the_criterion_of_the_predicting_branch(name, branch):
    model, boxes = build_yolo(name), np.float32([[12, 6, 36, 30], [48, 24, 84, 60]])
    image = np.ascontiguousarray(IMAGE[:64, :96])  # the letterbox leaves it as it is
    scenes = [Scene(image, boxes, np.array([1, 0])), Scene(image, boxes[:0])]
    victim = Victim(model, precision='float32', nms=not branch)
    search = create_search(build_attack('pgd'), victim, scenes)
    actual = search.batch.compute_losses(search.budget.render(search.budget.clean))
    from ultralytics.cfg import get_cfg
    from ultralytics.utils.ops import xyxy2xywhn

    model.args = get_cfg()
    outputs = model(torch.from_numpy(image[None, ..., ::-1].copy()).permute(0, 3, 1, 2) / 255)[1]
    criterion = model.init_criterion()
    if branch:
        outputs, criterion = outputs[branch], getattr(criterion, branch)
    for index, scene in enumerate(scenes):
        corners, labels = map(torch.from_numpy, scene.get_ground_truth())
        batch = dict(bboxes=xyxy2xywhn(corners, 96, 64), cls=labels, batch_idx=0 * labels)
        expected = criterion(outputs, batch)[0].tolist()
        assert [loss[index].item() for loss in actual.values()] == pytest.approx(expected, 1e-3)


def test_obb_loss_equals_the_criterion():
    model, image = build_yolo('yolov8-obb'), np.ascontiguousarray(IMAGE[:64, :96])
    # The same box, as given and as Ultralytics' dataset gives it.
    boxes, fractions = [[48, 32, 16, 48, 0.3 - np.pi / 2]], [[0.5, 0.5, 0.5, 0.25, 0.3]]
    scenes = [Scene(image, boxes), Scene(image, [])]
    search = create_search(build_attack('pgd'), Victim(model, precision='float32'), scenes)
    actual = search.batch.compute_losses(search.budget.render(search.budget.clean))
    from ultralytics.cfg import get_cfg

    model.args = get_cfg()
    outputs = model(torch.from_numpy(image[None, ..., ::-1].copy()).permute(0, 3, 1, 2) / 255)[1]
    batch = dict(bboxes=torch.tensor(fractions), cls=torch.zeros(1), batch_idx=torch.zeros(1))
    expected = model.init_criterion()(outputs, batch)[0].tolist()
    assert [loss[0].item() for loss in actual.values()] == pytest.approx(expected, 1e-3)


def test_scores_follow_the_weights_of_a_model_object():
    victim = Victim(model := build_yolo('yolov8'))
    (before,) = victim.detect([SCENE])
    for branch in model.model[-1].cv3:
        branch[-1].bias.data += 1
    assert victim.detect([SCENE])[0].scores[0] > 1.5 * before.scores[0]


def test_fused_checkpoint_with_training_state_loads(unpickler, checkpoint, tmp_path):
    from ultralytics.cfg import get_cfg

    expected = load_victim(checkpoint)
    model = build_yolo('yolov8').half().float().fuse(verbose=False)
    model.args, model.pt_path = get_cfg(overrides=dict(imgsz=96)), tmp_path
    model.criterion = model.init_criterion()
    torch.save(dict(model=None, ema=model, best_fitness=np.float64(1)), tmp_path / 'last.pt')
    victim = load_victim(tmp_path / 'last.pt')
    assert victim.classes == CLASSES
    np.testing.assert_allclose(*(v.detect([SCENE])[0].scores[:5] for v in (victim, expected)), 1e-4)


class Call:
    def __init__(self, function, *arguments):
        self.reduced = function, arguments

    def __reduce__(self):
        return self.reduced


class CustomLayer(nn.Module):
    pass


def test_other_globals_and_constructor_calls_are_refused_by_name(
    unpickler, checkpoint, tmp_path, monkeypatch
):
    from ultralytics.nn.autobackend import AutoBackend
    from ultralytics.nn.tasks import DetectionModel

    monkeypatch.setattr(CustomLayer, '__module__', '__main__')
    monkeypatch.setattr(sys.modules['__main__'], 'CustomLayer', CustomLayer, raising=False)
    for value, name in [
        (Call(os.makedirs, str(tmp_path / 'marker')), 'os.makedirs'),
        (CustomLayer(), '__main__.CustomLayer'),
        (AutoBackend, 'ultralytics.nn.autobackend.AutoBackend'),
        (Call(DetectionModel, 'yolov8n.yaml'), 'ultralytics.nn.tasks.DetectionModel'),
        (Call(getattr, nn.Identity(), '__init__'), 'getattr'),
    ]:
        torch.save(dict(model=value), tmp_path / 'bad.pt')
        with pytest.raises(InputError, match=rf'bad\.pt: refused, .* {name}$'):
            load_victim(tmp_path / 'bad.pt')
    assert not (tmp_path / 'marker').exists()


@pytest.mark.parametrize(
    ('head_name', 'message'), [('Segment', 'head Segment is not'), ('Pose', 'head Pose is not')]
)
def test_other_task_is_an_error(head_name, message, tmp_path):
    model = build_yolo('yolov8')
    model.model[-1] = getattr(sys.modules['ultralytics.nn.modules'], head_name)(ch=(16,))
    with pytest.raises(InputError, match=rf'other\.pt: .*{message} supported'):
        load_victim(save_yolo(tmp_path / 'other.pt', model))


def test_invalid_input_names_the_cause(checkpoint, tmp_path):
    torch.save(dict(state_dict={}), tmp_path / 'mmdet.pth')
    for path, options, message in [
        ('yolo11n.pt', {}, r'yolo11n\.pt: no such checkpoint file'),
        (tmp_path / 'mmdet.pth', {}, 'An MMDetection checkpoint needs its config'),
        ('config.py', {}, r'config\.py: expected an MMDetection config and its checkpoint'),
        (checkpoint, dict(nms=False), 'no NMS-free branch'),
        (checkpoint, dict(half=True), "option='half': choose from imgsz"),
        (checkpoint, dict(imgsz='large'), "imgsz='large'"),
    ]:
        with pytest.raises(InputError, match=message):
            load_victim(path, **options)


def test_missing_or_old_package_gives_the_install_command(monkeypatch):
    monkeypatch.setattr(sys.modules['ultralytics'], '__version__', '8.3.0')
    with pytest.raises(InputError, match=r'8\.3\.0 is too old: pip install'):
        ultralytics_compat.import_ultralytics()
    monkeypatch.setattr(ultralytics_compat, 'find_spec', lambda _: None)
    with pytest.raises(InputError, match=r'needs the package ultralytics: pip install .*AGPL'):
        ultralytics_compat.import_ultralytics()


def test_import_has_no_effect_on_home_network_or_process(tmp_path):
    code = """if True:
        import os, sys, cv2, numpy, torch, PIL.Image
        from mmdet_sar_adv.compat.ultralytics import import_ultralytics

        def get_state():
            printed = repr((numpy.ones(1) / 3, torch.ones(40)))
            return dict(os.environ), PIL.Image.open, torch.save, cv2.getNumThreads(), printed

        def exit_on_network_use(event, arguments):
            if event in ('socket.connect', 'socket.getaddrinfo', 'socket.gethostbyname'):
                os._exit(9)

        cv2.setNumThreads(2)
        sys.addaudithook(exit_on_network_use)
        state = get_state()
        import_ultralytics()
        import ultralytics.nn.tasks, ultralytics.data.augment
        assert state == get_state()
        assert not (ultralytics.settings['sync'] or ultralytics.utils.AUTOINSTALL)
    """
    variables = {k: v for k, v in os.environ.items() if not k.startswith(('YOLO', 'XDG'))}
    variables |= dict(HOME=str(tmp_path), TMPDIR=str(tmp_path))
    result = subprocess.run([sys.executable, '-c', code], env=variables, capture_output=True)
    assert (result.returncode, result.stdout) == (0, b''), result.stderr
    assert not list(tmp_path.rglob('*'))


@pytest.fixture
def data_yaml(tmp_path):
    for directory in ('images', 'labels'):
        (tmp_path / 'data' / directory / 'val').mkdir(parents=True)
    cv2.imwrite(str(tmp_path / 'data/images/val/scene.png'), SCENE.image)
    (tmp_path / 'data/labels/val/scene.txt').write_text('1 0.5 0.5 0.3 0.2')
    (tmp_path / 'ships.yaml').write_text('path: data\nval: images/val\nnames: [buoy, ship]')
    return str(tmp_path / 'ships.yaml')


def test_commands_take_one_path(checkpoint, data_yaml, tmp_path):
    arguments = [checkpoint, '--data', data_yaml, '--attack', 'fgsm', '--out']
    options = ['--no-checks', '--source', checkpoint, '--cfg-options', 'model.imgsz=64']
    assert main(['benchmark', *arguments, str(tmp_path / 'out'), *options]) == 0
    content = json.loads((tmp_path / 'out/results.json').read_text())
    assert content['detector']['checkpoint'] == 'best.pt' and 'ultralytics' in content['versions']
    assert main(['benchmark', *arguments, str(tmp_path / 'out')]) == 2  # another imgsz
    assert main(['attack', *arguments, str(tmp_path / 'copy')]) == 0
    (path,) = Path(tmp_path / 'copy').rglob('scene.png')
    assert np.abs(cv2.imread(str(path)).astype(int) - np.atleast_3d(SCENE.image)).max() == 4


def test_checkpoint_is_a_source_and_the_model_of_a_transform(checkpoint):
    black_box = Victim(lambda _: [])
    (transferred,) = run_attack(black_box, [SCENE], 'fgsm', sources=[checkpoint])
    (direct,) = run_attack(load_victim(checkpoint), [SCENE], 'fgsm')
    assert compute_perturbation(direct).any()
    assert np.array_equal(transferred.attacked.image, direct.attacked.image)
    step = TRANSFORMS.build(dict(type='AdversarialAttack', attack='fgsm', checkpoint=checkpoint))
    image = step(dict(img=SCENE.image, gt_bboxes=SCENE.boxes))['img']
    assert np.array_equal(image, direct.attacked.image)
