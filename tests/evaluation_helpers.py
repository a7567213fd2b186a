"""Shared by the tests of benchmarks and reports."""

import json

import torch
from mmdet.models import ResNet
from mmdet.registry import MODELS

from mmdet_sar_adv.evaluation import benchmark
from mmdet_sar_adv.victims import load_config

QUICK_OPTIONS = dict(attacks=['fgsm'], eps=[8], checks=False)


@MODELS.register_module(force=True)
class GradientMaskingResNet(ResNet):
    """A backbone with unchanged outputs and a useless input gradient."""

    def __init__(self, masking, **kwargs):
        super().__init__(**kwargs)
        self.masking = masking

    def forward(self, x):
        if self.masking == 'detached':
            return super().forward(x.detach())
        is_integer = torch.isclose(x * 50, (x * 50).round(), atol=0.01).all()
        slopes = dict(
            zero=0, shattered=torch.cos(1e4 * x.detach()), misleading=2.0 * is_integer - 1
        )
        return super().forward(x.detach() + slopes[self.masking] * (x - x.detach()))


def load_masked_config(detector, masking):
    options = {'model.backbone.type': 'GradientMaskingResNet', 'model.backbone.masking': masking}
    return load_config(detector.config, options)


def run_benchmark(detector, out, **options):
    files = dict(config=detector.config, checkpoint=detector.checkpoint)
    return benchmark(out=out, **{**files, **QUICK_OPTIONS, **options})


def build_command(detector, out, *flags, name='benchmark'):
    return [name, detector.config, detector.checkpoint, '--out', str(out), *map(str, flags)]


def read_json(path):
    return json.loads(path.read_text())


def drop_timings(rows):
    return [{key: value for key, value in row.items() if key != 'attack_seconds'} for row in rows]
