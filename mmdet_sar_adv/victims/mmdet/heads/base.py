"""The adapter for unknown heads, through the detector's own ``loss`` and ``predict``."""

import copy
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from mmdet.models.dense_heads import RPNHead
from mmdet.models.dense_heads.base_dense_head import BaseDenseHead
from mmdet.structures.bbox import get_box_tensor
from mmengine.logging import MessageHub
from mmengine.structures import BaseDataElement, InstanceData
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ....compat import disable_collectives
from ....seeds import seed_global_rng
from ....structures import Instances
from ....structures.instances import scores_to_logits
from ...candidates import MAX_CANDIDATES
from ...protocols import UnsupportedLossError
from ...replica import FrozenModelReplica
from ..batch import MMDetBatch


class DisableDetach(TorchFunctionMode):
    """Makes ``detach`` a no-op. MMDetection calls it while decoding predictions."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return args[0] if func is Tensor.detach else func(*args, **(kwargs or {}))


def uses_methods_of(instance: object, base: type, *names: str) -> bool:
    """Return whether ``instance`` inherits these methods from ``base`` unchanged."""
    return all(getattr(type(instance), name, None) is getattr(base, name) for name in names)


def stack_results(results: Sequence[InstanceData]) -> Instances:
    """Convert MMDetection's per-image results."""
    rows = [(get_box_tensor(r.bboxes), scores_to_logits(r.scores), r.labels) for r in results]
    return Instances.stack(rows)


def disable_post_processing(head: Any) -> None:
    """Make the ``predict`` of ``head`` return boxes of any score, without NMS."""
    if head.test_cfg is not None:
        head.test_cfg = copy.deepcopy(head.test_cfg)
        head.test_cfg.update(score_thr=0, conf_thr=-1)
    if isinstance(head, BaseDenseHead):
        post_process = head._bbox_post_process
        options = {} if isinstance(head, RPNHead) else dict(with_nms=False)
        head._bbox_post_process = lambda results, cfg, **_: post_process(results, cfg, **options)


class HeadAdapter:
    """Reads a head of the replica. Subclasses batch the heads that they know.

    Each method takes the (N, C, H, W) input of the network, and returns boxes in its coordinates.
    """

    def __init__(self, replica: FrozenModelReplica) -> None:
        self.replica, self.model = replica, replica.model
        self._extract_feat = self.model.extract_feat

    @staticmethod
    def get_num_classes(model: Any) -> int:
        """Return the number of foreground classes of ``model``."""
        return model.bbox_head.num_classes

    def extract_features(self, inputs: Tensor) -> Sequence[Tensor]:
        """Run the backbone and neck. The features keep the replica's type and memory format."""
        return self.replica.run(self._extract_feat, inputs)

    def extract_float_features(self, inputs: Tensor) -> tuple[Tensor, ...]:
        """Return the features as upstream code expects them: float32 and contiguous."""
        return tuple(level.float().contiguous() for level in self.extract_features(inputs))

    def run_network(self, inputs: Tensor) -> object:
        """Run the part of the model whose convolutions the replica optimises."""
        return self.extract_features(inputs)

    @contextmanager
    def use_training_mode(self) -> Iterator[None]:
        """Set ``training`` on the detector and its heads. Statistics and dropout stay frozen."""
        excluded = ('backbone', 'neck', 'data_preprocessor')
        modules = [self.model, *(m for n, m in self.model.named_children() if n not in excluded)]
        # Outside a runner, heads that switch assigners by epoch use their final one.
        runtime_info = MessageHub.get_current_instance().runtime_info
        has_epoch = 'epoch' in runtime_info
        runtime_info.setdefault('epoch', 10**6)
        for module in modules:
            module.training = True
        try:
            with disable_collectives():
                yield
        finally:
            for module in modules:
                module.training = False
            if not has_epoch:
                del runtime_info['epoch']

    def predict_candidates(self, batch: MMDetBatch, inputs: Tensor) -> Instances:
        """Return the scored boxes before NMS."""
        features = self.extract_float_features(inputs)
        self.model.extract_feat = lambda _: features
        try:
            with DisableDetach():
                samples = self.model.predict(inputs, batch.create_data_samples(), rescale=False)
        finally:
            del self.model.extract_feat
        return stack_results([s.pred_instances for s in samples]).select_topk(MAX_CANDIDATES)

    def predict_proposals(self, batch: MMDetBatch, inputs: Tensor) -> Instances:
        """Return the boxes of the first stage; without an RPN, the candidates."""
        return self.predict_candidates(batch, inputs)

    def compute_losses(self, batch: MMDetBatch, inputs: Tensor) -> dict[str, Tensor]:
        """Return the (N,) loss terms. The backbone runs once, and the head for each image."""
        levels = [level.split(1) for level in self.extract_float_features(inputs)]
        losses = defaultdict(list)
        try:
            for index, sample in enumerate(batch.create_data_samples()):
                sample.gt_instances = copy.deepcopy(batch.ground_truths[index])
                self.model.extract_feat = lambda _, i=index: tuple(level[i] for level in levels)
                with self.use_training_mode(), seed_global_rng(batch.seeds[index], inputs.device):
                    terms = self.model.loss(inputs[index : index + 1], [sample])
                for name, term in terms.items():
                    if 'loss' in name:
                        parts = term if isinstance(term, list) else [term]
                        losses[name].append(torch.stack([part.mean() for part in parts]).sum())
        except AttributeError as error:
            if not isinstance(error.obj, BaseDataElement):
                raise
            raise UnsupportedLossError(
                f'The loss of {type(self.model).__name__} needs the annotation {error.name!r}, and '
                "a scene has only boxes. Use objective='rank'"
            ) from error
        finally:
            vars(self.model).pop('extract_feat', None)
        return {name: torch.stack(values) for name, values in losses.items()}
