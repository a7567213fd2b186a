"""Models and metrics that several test files share."""

import copy
import functools
import itertools
import os
import shutil
import socket
from pathlib import Path

import cv2
import mmdet
import numpy as np
import pytest
import torch
from filelock import FileLock
from framework_helpers import FRAMEWORK_DETECTORS, build_framework_victim
from mmdet.structures import DetDataSample
from mmengine.config import Config
from mmengine.hooks import Hook
from mmengine.logging import MessageHub
from mmengine.structures import InstanceData

from mmdet_sar_adv.attacks import Search, build_attack
from mmdet_sar_adv.datasets import ImageRecord
from mmdet_sar_adv.datasets.synthetic import generate_synthetic_scene
from mmdet_sar_adv.engine import runs
from mmdet_sar_adv.metrics import evaluate_detections
from mmdet_sar_adv.seeds import derive_seed
from mmdet_sar_adv.structures.geometry import to_rotated
from mmdet_sar_adv.threats import build_budget
from mmdet_sar_adv.victims import Victim, load_config
from mmdet_sar_adv.victims.loading import build_model
from mmdet_sar_adv.victims.mmdet.mmrotate import has_rotated_head, to_box_object

ROOT = Path(__file__).parents[1]
_RUNS = itertools.count()
STOCK_CONFIGS = Path(mmdet.__file__).parent / '.mim' / 'configs'
DETECTORS = {
    'faster': 'faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py',
    'cascade': 'cascade_rcnn/cascade-rcnn_r50_fpn_1x_coco.py',
    'mask': 'mask_rcnn/mask-rcnn_r50_fpn_1x_coco.py',
    'rpn': 'rpn/rpn_r50_fpn_1x_coco.py',
    'sparse': 'sparse_rcnn/sparse-rcnn_r50_fpn_1x_coco.py',
    'retinanet': 'retinanet/retinanet_r50_fpn_1x_coco.py',
    'fcos': 'fcos/fcos_r50-caffe_fpn_gn-head-center-normbbox-centeronreg-giou_1x_coco.py',
    'atss': 'atss/atss_r50_fpn_1x_coco.py',
    'gfl': 'gfl/gfl_r50_fpn_1x_coco.py',
    'tood': 'tood/tood_r50_fpn_1x_coco.py',
    'vfnet': 'vfnet/vfnet_r50_fpn_1x_coco.py',
    'centernet': 'centernet/centernet_r18-dcnv2_8xb16-crop512-140e_coco.py',
    'ssd': 'ssd/ssdlite_mobilenetv2-scratch_8xb24-600e_coco.py',
    'yolov3': 'yolo/yolov3_mobilenetv2_8xb24-320-300e_coco.py',
    'yolox': 'yolox/yolox_nano_8xb8-300e_coco.py',
    'rtmdet': 'rtmdet/rtmdet_tiny_8xb32-300e_coco.py',
    'detr': 'detr/detr_r50_8xb2-150e_coco.py',
    'deformable-detr': 'deformable_detr/deformable-detr_r50_16xb2-50e_coco.py',
    'dino': 'dino/dino-4scale_r50_8xb2-12e_coco.py',
}
MMROTATE_DETECTORS = {
    'rotated-retinanet': 'rotated_retinanet/rotated-retinanet-rbox-le90_r50_fpn_1x_dota.py',
    'rotated-fcos': 'rotated_fcos/rotated-fcos-le90_r50_fpn_1x_dota.py',
    'rotated-rtmdet': 'rotated_rtmdet/rotated_rtmdet_tiny-3x-dota.py',
    'oriented-rcnn': 'oriented_rcnn/oriented-rcnn-le90_r50_fpn_1x_dota.py',
}


def _reduce_config(node, narrow):
    if isinstance(node, list | tuple):
        for item in node:
            _reduce_config(item, narrow)
    elif isinstance(node, dict):
        if 'Pretrained' in str(node.get('init_cfg')):
            node['init_cfg'] = None
        small = dict(
            num_classes=3,
            stacked_convs=2,
            fc_out_channels=64,
            num_queries=100,
            feedforward_channels=64,
        )
        node.update({key: value for key, value in small.items() if node.get(key, 0) > value})
        widths = [
            key for key in node if any(word in key for word in ('channel', 'dims', 'num_feats'))
        ]
        node.update(
            {key: narrow.get(node[key], node[key]) for key in widths if isinstance(node[key], int)}
        )
        if 'exp_on_reg' in node:  # or RTMDet starts with boxes of no area, and stays there
            node['exp_on_reg'] = True
        if node.get('num_layers') == 6:
            node['num_layers'] = 2
        node.update({key: 100 for key in ('max_per_img', 'nms_pre') if node.get(key, 0) > 100})
        if node.get('type') in ('Resize', 'Pad', 'mmdet.Resize', 'mmdet.Pad'):
            node.update({key: (128, 128) for key in ('scale', 'size') if key in node})
        _reduce_config(list(node.values()), narrow)


@functools.cache
def _build_small_mmrotate_config(name):
    """One of MMRotate's own configs, whose head lies on a backbone of three small stages."""
    configs = Path(pytest.importorskip('mmrotate').__file__).parent / '.mim' / 'configs'
    cfg = Config.fromfile(configs / MMROTATE_DETECTORS[name])
    _reduce_config([cfg.model, cfg.test_dataloader.dataset.pipeline], {256: 32, 96: 32})
    cfg.model.backbone = dict(type='mmdet.ResNet', depth=18, base_channels=4, stem_channels=4)
    level_count = 3 if name == 'rotated-rtmdet' else 5
    cfg.model.neck = dict(type='mmdet.FPN', in_channels=[4, 8, 16, 32], out_channels=32)
    cfg.model.neck.update(start_level=int(name != 'oriented-rcnn'), num_outs=level_count)
    norms = {'rotated-fcos': dict(type='GN', num_groups=4), 'rotated-rtmdet': dict(type='BN')}
    if name in norms:
        cfg.model.bbox_head.norm_cfg = norms[name]
    cfg.model.test_cfg.get('rcnn', cfg.model.test_cfg).score_thr = 1e-4
    return cfg


def _build_random_mmrotate_model(cfg):
    torch.manual_seed(0)
    model = build_model(cfg)
    for name, module in model.named_modules():
        if isinstance(module, torch.nn.Conv2d) and name.startswith(('backbone', 'neck')):
            torch.nn.init.kaiming_normal_(module.weight, nonlinearity='linear')
        elif name == 'bbox_head.conv_reg':  # the distances of FCOS pass a ReLU
            torch.nn.init.constant_(module.bias, 1.5)
    return model


def build_small_config(name):
    """One of MMDetection's own configs, with three classes and a fraction of the size."""
    if name in MMROTATE_DETECTORS:
        return copy.deepcopy(_build_small_mmrotate_config(name))
    cfg = Config.fromfile(STOCK_CONFIGS / DETECTORS.get(name, name))
    # The other backbones are small as they are, and so is CenterNet's neck.
    wide = cfg.model.backbone.get('depth') == 50
    narrow = wide and 'dn_cfg' not in cfg.model  # DINO's decoder has its width written in
    _reduce_config(
        [cfg.model, cfg.test_dataloader.dataset.pipeline], {256: 64, 128: 32} if narrow else {}
    )
    if narrow and 'encoder' in cfg.model:
        cfg.model.bbox_head.embed_dims = 64
    if cfg.model.backbone.type == 'ResNet':
        narrower = 16 if wide else 4
        cfg.model.backbone.update(
            depth=18, base_channels=16, stem_channels=16, zero_init_residual=False
        )
        neck = cfg.model.neck[0] if isinstance(cfg.model.neck, list) else cfg.model.neck
        neck.in_channels = (np.array(neck.in_channels) // narrower).tolist()
    return cfg


def _train_briefly(model):
    """Random weights are chaotic or give no boxes at all; a few steps make a detector of them."""
    mask_head = getattr(getattr(model, 'roi_head', None), 'mask_head', None)
    if mask_head is not None:
        model.roi_head.mask_head = None
    MessageHub.get_current_instance().update_info('epoch', 0)
    optimizer = torch.optim.Adam(model.parameters(), 5e-4)
    # After 16 steps, YOLOX still predicts boxes that are thousands of pixels wide.
    for step in range(48 if type(model).__name__ == 'YOLOX' else 16):
        scenes = [generate_synthetic_scene(seed, 128) for seed in (2 * step + 50, 2 * step + 51)]
        samples = [DetDataSample(metainfo=dict(img_shape=scene.size)) for scene in scenes]
        for sample, scene in zip(samples, scenes, strict=True):
            labels = torch.arange(len(scene.boxes)) % 3
            boxes = torch.from_numpy(scene.boxes)
            boxes = to_box_object(to_rotated(boxes)) if has_rotated_head(model) else boxes
            sample.gt_instances = InstanceData(bboxes=boxes, labels=labels)
        images = [torch.from_numpy(scene.image).permute(2, 0, 1) for scene in scenes]
        data = model.data_preprocessor(dict(inputs=images, data_samples=samples))
        optimizer.zero_grad()
        model.parse_losses(model.loss(data['inputs'], data['data_samples']))[0].backward()
        optimizer.step()
    optimizer.zero_grad()
    MessageHub.get_current_instance().pop_info('epoch')
    if mask_head is not None:
        model.roi_head.mask_head = mask_head


def get_cached_directory(name, populate):
    """Return a directory that ``populate`` has filled, once for all workers."""
    base = Path(os.environ['MMDET_SAR_ADV_TEST_CACHE'])
    with FileLock(base / f'{name}.lock'):
        if not (base / f'{name}.done').exists():
            shutil.rmtree(base / name, ignore_errors=True)
            populate(base / name)
            (base / f'{name}.done').touch()
    return base / name


def _train_small_detector(name, directory):
    torch.manual_seed(0)
    model = build_model(build_small_config(name))
    model.init_weights()
    for module in model.modules():
        if isinstance(module, torch.nn.modules.batchnorm._BatchNorm):
            module.momentum = 0.5
    _train_briefly(model)
    directory.mkdir()
    torch.save(model.state_dict(), directory / 'weights.pth')


def build_small_victim(name, precision='auto', options=None, device='cpu'):
    if name in FRAMEWORK_DETECTORS:
        return build_framework_victim(name, precision, device)
    cfg = build_small_config(name)
    cfg.merge_from_dict(options or {})
    # With random weights, the proposals of an RPN are nearly tied, and objectives discontinuous.
    if name in MMROTATE_DETECTORS and name != 'oriented-rcnn':
        model = _build_random_mmrotate_model(cfg)
    else:
        directory = get_cached_directory(name, functools.partial(_train_small_detector, name))
        model = build_model(cfg)
        model.load_state_dict(torch.load(directory / 'weights.pth', weights_only=True))
    return Victim(model.to(device).eval(), cfg.test_dataloader.dataset.pipeline, precision)


def create_search(attack, victim, scenes):
    """The search that the executor would give to ``attack``."""
    seeds = [derive_seed(0, scene.key) for scene in scenes]
    budget = build_budget(attack.threat, scenes, seeds, victim.device)
    return Search(victim, budget, attack.objective.for_victim(victim), victim.get_model(scenes[0]))


def run_attack(victim, scenes, name, **settings):
    return build_attack(dict(type=name, **settings))(victim, scenes)


def compute_attacked_metrics(victim, scenes, name, **settings):
    return compute_metrics(
        victim, get_attacked_scenes(run_attack(victim, scenes, name, **settings))
    )


def snapshot_model_state(model):
    """All that an attack must leave as it was."""
    parameters = list(model.parameters())
    return dict(
        state={key: value.cpu().numpy().tobytes() for key, value in model.state_dict().items()},
        modes=[module.training for module in model.modules()],
        attributes=[sorted(vars(module)) for module in model.modules()],
        requires_grad=[p.requires_grad for p in parameters],
        grads=[None if p.grad is None else p.grad.cpu().numpy().tobytes() for p in parameters],
        test_cfg=copy.deepcopy(getattr(model, 'test_cfg', None)),
    )


def write_chips(root, train=24, test=8):
    """Faint shapes in speckle. As in MSTAR, the classes differ in size and share file names."""
    rng = np.random.default_rng(0)
    for split, count in dict(train=train, test=test).items():
        for name, (side, height, width) in dict(
            block=(40, 6, 6), tall=(44, 11, 3), wide=(47, 3, 11)
        ).items():
            (root / split / name).mkdir(parents=True)
            for number in range(count):
                chip, (y, x) = rng.gamma(30, 2, (side, side)), side // 2 + rng.integers(-1, 2, 2)
                chip[y - height : y + height, x - width : x + width] += 25
                cv2.imwrite(str(root / split / name / f'{number}.png'), chip.astype(np.uint8))


def scene_to_record(scene):
    boxes, labels = scene.get_ground_truth()
    return ImageRecord(Path(scene.key), boxes, labels, np.zeros(len(boxes), bool))


def compute_metrics(victim, scenes):
    return evaluate_detections([scene_to_record(scene) for scene in scenes], victim.detect(scenes))


def get_attacked_scenes(results):
    return [result.attacked for result in results]


def compute_perturbation(result):
    return result.attacked.image.astype(float) - result.clean.image


def scene_to_tensor(scene):
    return torch.from_numpy(scene.to_chw().astype(np.float32))[None]


FAST = dict(
    type='AdversarialTrainingHook', attack=dict(type='FGSM', eps=8, random_start=True, step_size=10)
)


class Recorder(Hook):
    def __init__(self, priority):
        self.priority, self.images, self.boxes = priority, [], []

    def before_train_iter(self, runner, batch_idx, data_batch=None):
        self.images += [image.cpu().clone() for image in data_batch['inputs']]
        self.boxes += [
            sample.gt_instances.bboxes.tensor.tolist() for sample in data_batch['data_samples']
        ]


def build_train_config(model_files, work_directory, *hooks, iterations=2, validate=False):
    options = {
        'work_dir': str(work_directory),
        # Runners of one name that start in the same second would share their logged values.
        'experiment_name': f'run{next(_RUNS)}',
        'custom_hooks': list(hooks),
        'train_cfg.max_iters': iterations,
    }
    cfg = load_config(model_files.config, dict(options, load_from=model_files.checkpoint))
    if iterations < 20:
        cfg.param_scheduler, cfg.optim_wrapper.optimizer.lr = None, 2e-4
    if validate:
        cfg.update(
            val_cfg=dict(type='ValLoop'),
            val_dataloader=cfg.test_dataloader.copy(),
            val_evaluator=cfg.test_evaluator,
        )
        cfg.train_cfg.val_interval = iterations
    return cfg


def train_and_record_batches(cfg, monkeypatch, same_boxes=True):
    """Train, and give the batches before and after the hooks."""
    recorders, build = [Recorder('HIGH'), Recorder('LOW')], runs._build_runner

    def build_recording_runner(*args):
        runner = build(*args)
        for recorder in recorders:
            runner.register_hook(recorder)
        return runner

    monkeypatch.setattr(runs, '_build_runner', build_recording_runner)
    runs.train(cfg)
    assert (recorders[0].boxes == recorders[1].boxes) == same_boxes
    return [
        (a, b.float() - a)
        for a, b in zip(*(recorder.images for recorder in recorders), strict=True)
    ]


def find_free_port():
    with socket.create_server(('127.0.0.1', 0)) as free:
        return free.getsockname()[1]
