"""Helpers that the benchmark scripts share."""

import os
import subprocess
import sys
import time
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[1]


class ProcessUsage(NamedTuple):
    last_line: str
    mebibytes: float  # the peak resident size
    cpu_seconds: float
    wall_seconds: float


def measure_process(*command: object) -> ProcessUsage:
    """Run a Python program in a process of its own."""
    start_time = time.perf_counter()
    arguments = [sys.executable, *map(str, command)]
    process = subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True)
    output = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f'{command[0]} failed')
    cpu_seconds, wall_seconds = usage.ru_utime + usage.ru_stime, time.perf_counter() - start_time
    return ProcessUsage(output.splitlines()[-1], usage.ru_maxrss / 1024, cpu_seconds, wall_seconds)


def create_parser(description: str) -> ArgumentParser:
    """Return a parser for a detector and its data."""
    parser = ArgumentParser(description=description)
    for name in ('config', 'checkpoint', '--data', '--split'):
        parser.add_argument(name)
    parser.add_argument('--limit', type=int)
    return parser


def load_inputs(args: Namespace) -> tuple:
    """Return the victim, the image records and the scenes that ``args`` name."""
    from mmdet_sar_adv.evaluation.data import find_images
    from mmdet_sar_adv.victims import load_config, load_victim

    cfg = load_config(args.config)
    victim = load_victim(cfg, args.checkpoint)
    records = find_images(cfg, victim, args.data, args.split, args.limit).records
    return victim, records, [record.load(victim.loader) for record in records]


def read_clock() -> float:
    """Return the time after all queued GPU work has finished."""
    import torch

    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()
