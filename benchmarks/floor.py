"""Times attacks against the floor: forward and backward passes of the bare, frozen network.

The bare network is the backbone, the neck, and the dense head or the RPN, on the batches and in
the precision of our attacks, and in the faster memory format. It has no RoI head. Both sides run
alternately on each batch after a warm-up. The last line of output is JSON with ratios to the floor.
"""

import copy
import json
from collections import Counter

import torch
from measurement import create_parser, load_inputs, read_clock
from torch.utils._pytree import tree_leaves

from mmdet_sar_adv.attacks import Search, build_attack
from mmdet_sar_adv.threats import ThreatModel, build_budget

STEPS = 10
FORMATS = dict(contiguous=torch.contiguous_format, channels_last=torch.channels_last)


def run_bare_network(model: torch.nn.Module, inputs: torch.Tensor, dtype: torch.dtype) -> None:
    head = model.rpn_head if hasattr(model, 'rpn_head') else model.bbox_head
    with (
        torch.enable_grad(),
        torch.autocast(inputs.device.type, torch.bfloat16, dtype != torch.float32),
    ):
        outputs = tree_leaves(head(model.extract_feat(inputs.requires_grad_())))
        torch.autograd.grad(outputs, inputs, [output.detach() for output in outputs])


@torch.no_grad()
def main() -> None:
    victim, _, scenes = load_inputs(create_parser(__doc__).parse_args())
    models = {
        name: copy.deepcopy(victim.model).requires_grad_(False).to(memory_format=memory_format)
        for name, memory_format in FORMATS.items()
    }
    threat, seconds = ThreatModel(), Counter()
    keys = list(map(threat.shares_channels, scenes))
    for indices in victim.group_into_batches(scenes, keys=keys):
        batch = [scenes[index] for index in indices]
        for name in ('rank', 'pgd'):
            for steps in (1, STEPS):
                attack, start_time = build_attack(dict(type=name, steps=steps)), read_clock()
                attack(victim, batch)
            seconds[name] += read_clock() - start_time
        attack, budget = (
            build_attack('rank'),
            build_budget(threat, batch, [0] * len(batch), victim.device),
        )
        search = Search(victim, budget, attack.objective, victim.adapter)
        search.gradient(budget.clean)
        start_time = read_clock()
        attack.search(search)
        seconds['rank_step'] += read_clock() - start_time

        inputs = search.batch.preprocess(budget.render(budget.clean))
        for name, model in models.items():
            x = inputs.contiguous(memory_format=FORMATS[name])
            for steps in (1, STEPS):
                start_time = read_clock()
                for _ in range(steps):
                    run_bare_network(model, x, victim.adapter.gradient_dtype)
            seconds[name] += read_clock() - start_time
    floor = min(seconds.pop(name) for name in FORMATS)
    print(json.dumps(dict({k: v / floor for k, v in seconds.items()}, floor_seconds=floor)))


if __name__ == '__main__':
    main()
