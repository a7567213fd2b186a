import errno
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from evaluation_helpers import build_command, drop_timings, read_json, run_benchmark
from helpers import ROOT, build_train_config, find_free_port

from mmdet_sar_adv.attacks import AttackExecutor
from mmdet_sar_adv.cli import main
from mmdet_sar_adv.engine import runs
from mmdet_sar_adv.evaluation import write_attacked_copy
from mmdet_sar_adv.evaluation.cache import ResultCache

OPTIONS = dict(attacks=['pgd', 'auto'], eps=[4], steps=2, limit=5, batch_size=2, checks=True)
FLAGS = ['--attack', 'pgd', 'auto', '--eps', 4, '--steps', 2, '--limit', 5, '--batch-size', 2]


def get_comparable_results(content):
    return drop_timings(content['rows']), content['checks'][:-1]


@pytest.fixture(scope='module')
def uninterrupted_results(tiny_detector, tmp_path_factory):
    out = tmp_path_factory.mktemp('uninterrupted')
    return get_comparable_results(run_benchmark(tiny_detector, out, **OPTIONS))


@pytest.fixture
def chunk_sizes(monkeypatch):
    run_attack, sizes = AttackExecutor.run, []

    def record_chunk(self, scenes, *args, **kwargs):
        sizes.append(len(scenes))
        return run_attack(self, scenes, *args, **kwargs)

    monkeypatch.setattr(AttackExecutor, 'run', record_chunk)
    return sizes


def test_interrupted_run_resumes_with_the_same_results(
    tiny_detector, tmp_path, monkeypatch, uninterrupted_results
):
    save, saved, interrupt_counts = ResultCache.save, [], [0, 3, 9, 12, 17, 23]

    def interrupt_save(self, condition, key, data):
        if interrupt_counts and len(saved) == interrupt_counts[0]:
            raise KeyboardInterrupt
        saved.append((condition.directory_name, key))
        save(self, condition, key, data)

    monkeypatch.setattr(ResultCache, 'save', interrupt_save)
    while interrupt_counts:
        with pytest.raises(KeyboardInterrupt):
            run_benchmark(tiny_detector, tmp_path, **OPTIONS)
        assert not (tmp_path / 'results.json').exists()
        interrupt_counts.pop(0)
    content = run_benchmark(tiny_detector, tmp_path, **OPTIONS)
    assert get_comparable_results(content) == uninterrupted_results
    attacked = [entry for entry in saved if entry[0] != 'clean']
    assert len(attacked) - len(set(attacked)) <= 4  # an interruption repeats at most its own chunk

    saved.clear()
    run_benchmark(tiny_detector, tmp_path, **OPTIONS | dict(eps=[2, 4]))
    assert {name for name, _ in saved} == {'pgd_eps2', 'auto_eps2'}


@pytest.mark.parametrize(
    ('fault', 'message'),
    [('disk', 'cannot be written: No space left'), ('image', '.png: not a readable image')],
)
def test_failure_during_a_run_is_reported_and_keeps_results(
    tiny_detector, tmp_path, monkeypatch, capsys, uninterrupted_results, fault, message
):
    data, out = shutil.copytree(tiny_detector.data, tmp_path / 'data'), tmp_path / 'out'
    command = build_command(tiny_detector, out, '--data', data, *FLAGS)
    write_bytes, run_attack = Path.write_bytes, AttackExecutor.run

    def write_until_disk_is_full(path, content):
        if len(list(out.rglob('*.npz'))) < 5 + 2:
            return write_bytes(path, content)
        write_bytes(path, content[:9])
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def corrupt_images(self, *args):
        for path in data.glob('images/*.png'):
            path.write_bytes(b'corrupt')
        return run_attack(self, *args)

    with monkeypatch.context() as patch:
        if fault == 'disk':
            patch.setattr(Path, 'write_bytes', write_until_disk_is_full)
        else:  # without the buffers, each chunk is decoded when it is needed
            patch.setattr('mmdet_sar_adv.evaluation.worker.MAX_BUFFERED_PIXELS', 0)
            patch.setattr('mmdet_sar_adv.evaluation.runner.MAX_BUFFERED_PIXELS', 0)
            patch.setattr(AttackExecutor, 'run', corrupt_images)
        assert main(command) == 2
    assert message in capsys.readouterr().err.splitlines()[-1]
    assert len(list(out.rglob('*.npz'))) == 5 + 2
    shutil.copytree(tiny_detector.data, data, dirs_exist_ok=True)
    assert main(command) == 0
    assert get_comparable_results(read_json(out / 'results.json')) == uninterrupted_results


def test_two_processes_give_the_results_of_one(tiny_detector, tmp_path, uninterrupted_results):
    launcher = ['-m', 'torch.distributed.run', '--nproc_per_node=2', '--master_addr=127.0.0.1']
    arguments = build_command(tiny_detector, tmp_path, '--launcher', 'pytorch', *FLAGS)[1:]
    port, script = f'--master_port={find_free_port()}', ROOT / 'tools/benchmark.py'
    output = subprocess.check_output(
        [sys.executable, *launcher, port, script, *arguments],
        env=dict(os.environ, PYTHONPATH=str(ROOT), GLOO_SOCKET_IFNAME='lo', OMP_NUM_THREADS='1'),
        timeout=180,
        text=True,
    )
    assert output.count('Wrote ') == 1
    assert get_comparable_results(read_json(tmp_path / 'results.json')) == uninterrupted_results


@pytest.mark.parametrize(('batch_size', 'expected'), [(1, [1] * 5), (3, [3, 2])])
def test_batch_size_bounds_the_chunks(tiny_detector, tmp_path, chunk_sizes, batch_size, expected):
    run_benchmark(tiny_detector, tmp_path, limit=5, batch_size=batch_size)
    assert chunk_sizes == expected


@pytest.mark.parametrize('interface', ['copy', 'hook'])
def test_batch_size_bounds_the_chunks_of_other_interfaces(
    tiny_detector, tmp_path, chunk_sizes, interface
):
    attack, checkpoint = dict(type='FGSM', batch_size=3), tiny_detector.checkpoint
    if interface == 'copy':
        write_attacked_copy(
            tiny_detector.config, checkpoint, tiny_detector.data, tmp_path, attack=attack
        )
    else:
        hook = dict(type='AdversarialEvalHook', attack=attack)
        cfg = build_train_config(tiny_detector, tmp_path, hook)
        cfg.test_dataloader.batch_size = 1
        runs.test(cfg, checkpoint)
    assert max(chunk_sizes) == 3 < sum(chunk_sizes)
