"""Measure start-up times, also as ratios to importing torch, as the minimum of three runs."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from mmdet_sar_adv.datasets.synthetic import write_synthetic_dataset

COMMAND = Path(sys.executable).with_name('mmdet-sar-adv')


def measure_seconds(*command: object) -> float:
    """Return the wall time of running ``command``."""
    start_time = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - start_time


if __name__ == '__main__':
    with tempfile.TemporaryDirectory() as directory:
        write_synthetic_dataset(Path(directory), train=1, test=1)
        commands = {
            'import torch': (sys.executable, '-c', 'import torch'),
            '--help': (COMMAND, '--help'),
            'inspect': (COMMAND, 'inspect', directory),
            'import mmdet_sar_adv': (sys.executable, '-c', 'import mmdet_sar_adv'),
        }
        durations = {
            name: min(measure_seconds(*command) for _ in range(3))
            for name, command in commands.items()
        }
    for name, value in durations.items():
        print(f'{name}: {value:.2f} s, {value / durations["import torch"]:.2f} of torch')
