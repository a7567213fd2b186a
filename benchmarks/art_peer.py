"""The peer: ART's PGD on the unmodified float32 detector, as its PyTorch estimators compute it.

It attacks the stored pixels under the default threat model, for a test pipeline that is a
bilinear resize. The last line of output is JSON with the metrics and ``attack_seconds``.
"""

import json
from collections import defaultdict
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from art.attacks.evasion import ProjectedGradientDescent
from art.estimators.estimator import BaseEstimator, LossGradientsMixin
from measurement import create_parser, load_inputs, read_clock
from mmengine.structures import InstanceData

from mmdet_sar_adv.metrics import evaluate_detections
from mmdet_sar_adv.structures import Scene
from mmdet_sar_adv.structures.image_batch import stack_arrays
from mmdet_sar_adv.victims import Victim


class UpstreamEstimator(LossGradientsMixin, BaseEstimator):
    input_shape = fit = predict = None

    def __init__(self, victim: Victim, scenes: list[Scene]) -> None:
        from mmdet.structures import DetDataSample

        super().__init__(model=victim.model, clip_values=(0, 255))
        self.device, self.sizes, self.samples = victim.device, [s.size for s in scenes], []
        for scene in map(victim.to_input_space, scenes):
            boxes, labels = (torch.from_numpy(a).to(self.device) for a in scene.get_ground_truth())
            instances = InstanceData(bboxes=boxes, labels=labels)
            self.samples.append(DetDataSample(metainfo=scene.meta, gt_instances=instances))

    def loss_gradient(self, x: np.ndarray, y: np.ndarray, **_: object) -> np.ndarray:
        pixels = torch.tensor(x, device=self.device, requires_grad=True)
        inputs = [
            F.interpolate(image[None, :, :h, :w], sample.img_shape, mode='bilinear')[0]
            for image, (h, w), sample in zip(pixels, self.sizes, self.samples, strict=True)
        ]
        data = dict(inputs=[image.expand(3, -1, -1) for image in inputs], data_samples=self.samples)
        self.model.zero_grad()
        losses = self.model(**self.model.data_preprocessor(data), mode='loss')
        self.model.parse_losses(losses)[0].backward()
        return pixels.grad.cpu().numpy()


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument('--eps', type=float, default=4)
    parser.add_argument('--steps', type=int, default=10)
    parser.add_argument('--batch-size', type=int, default=1)
    args = parser.parse_args()
    victim, records, scenes = load_inputs(args)
    groups = defaultdict(list)
    for index, scene in enumerate(scenes):
        groups[len(scene.to_chw()), scene.size[0] > scene.size[1]].append(index)

    torch.manual_seed(0)
    seconds, size = 0.0, args.batch_size
    for indices in (g[i : i + size] for g in groups.values() for i in range(0, len(g), size)):
        batch = [scenes[index] for index in indices]
        estimator = UpstreamEstimator(victim, batch)
        images = stack_arrays([scene.to_chw().transpose(1, 2, 0) for scene in batch], 'cpu')
        x, start_time = images.float().contiguous().numpy(), read_clock()
        settings = dict(eps_step=args.eps / 4, max_iter=args.steps, batch_size=size, verbose=False)
        x = ProjectedGradientDescent(estimator, eps=args.eps, **settings).generate(
            x, np.zeros(len(x))
        )
        seconds += read_clock() - start_time
        for index, scene, image in zip(indices, batch, x.round().astype(np.uint8), strict=True):
            scenes[index] = replace(
                scene, image=image.transpose(1, 2, 0)[: scene.size[0], : scene.size[1]]
            )
    metrics = evaluate_detections(records, victim.detect(scenes))
    print(json.dumps(dict(metrics, attack_seconds=seconds)))


if __name__ == '__main__':
    main()
