import shutil

import pytest
import torch
from helpers import build_train_config

from mmdet_sar_adv.cli import main
from mmdet_sar_adv.compat import load_checkpoint_file
from mmdet_sar_adv.engine import runs
from mmdet_sar_adv.errors import InputError
from mmdet_sar_adv.files import lock_directory


def test_train_command_resumes_and_never_overwrites(tiny_detector, tmp_path, capsys):
    def train(iteration_count, *flags):
        options = [f'train_cfg.max_iters={iteration_count}', 'param_scheduler=None']
        arguments = [tiny_detector.config, '--work-dir', str(tmp_path), *flags]
        return main(['train', *arguments, '--cfg-options', *options])

    assert train(2, '--resume') == 0  # nothing to resume yet
    assert train(2) == 2
    assert 'pass --resume' in capsys.readouterr().err
    assert train(3, '--resume') == 0
    assert (tmp_path / 'last_checkpoint').read_text().endswith('iter_3.pth')
    (tmp_path / 'last_checkpoint').unlink()
    assert train(4, '--resume') == 2
    assert 'pass --resume CHECKPOINT' in capsys.readouterr().err
    assert train(4, '--resume', str(tmp_path / 'iter_3.pth')) == 0


@pytest.mark.parametrize('resume', [False, True])
@pytest.mark.parametrize(
    ('name', 'hook_settings'),
    [
        ('run/epoch_1.pth', {}),
        ('run/best_coco_bbox_mAP_iter_2.pth', {}),
        ('run/step2.pt', dict(filename_tmpl='step{}.pt')),
        ('weights/run/iter_2.pth', dict(out_dir='weights')),
    ],
)
def test_checkpoints_of_another_run_are_refused(
    tiny_detector, tmp_path, monkeypatch, name, hook_settings, resume
):
    monkeypatch.chdir(tmp_path)
    (path := tmp_path / name).parent.mkdir(parents=True)
    path.write_text('weights')
    cfg = build_train_config(tiny_detector, tmp_path / 'run')
    cfg.default_hooks.checkpoint.update(hook_settings)
    cfg.resume = resume
    with pytest.raises(InputError, match=f'holds checkpoints, such as {path.name}'):
        runs.train(cfg)
    assert path.read_text() == 'weights'


@pytest.mark.parametrize('transfer', [shutil.move, shutil.copytree])
def test_relocated_directory_resumes_and_replaces_its_own_best_checkpoint(
    tiny_detector, tmp_path, transfer
):
    def train(name, iteration_count, **settings):
        cfg = build_train_config(
            tiny_detector, tmp_path / name, iterations=iteration_count, validate=True
        )
        cfg.default_hooks.checkpoint.update(save_best='coco/bbox_mAP', rule='greater')
        cfg.val_dataloader.dataset.indices = 2
        cfg.update(settings)
        return runs.train(cfg)

    train('old', 1)
    transfer(tmp_path / 'old', tmp_path / 'new')
    checkpoint = load_checkpoint_file(tmp_path / 'new/iter_1.pth')
    checkpoint['message_hub']['runtime_info']['best_score'] = -1.0
    torch.save(checkpoint, tmp_path / 'new/iter_1.pth')
    runner = train('new', 2, resume=True, load_from=None)
    assert runner.cfg.load_from == str(tmp_path / 'new/iter_1.pth')
    assert [path.name for path in tmp_path.glob('new/best*')] == ['best_coco_bbox_mAP_iter_2.pth']
    assert len([*tmp_path.glob('old/best*')]) == (transfer is shutil.copytree)


def test_locked_directory_is_refused(tiny_detector, tmp_path):
    with lock_directory(tmp_path), pytest.raises(InputError, match='locked by another run'):
        runs.train(build_train_config(tiny_detector, tmp_path))
    assert not [*tmp_path.glob('*.py')]


@pytest.mark.parametrize('meta', [None, dict(dataset_meta=None)])
def test_checkpoint_without_metadata_loads_but_does_not_resume(tiny_detector, tmp_path, meta):
    state_dict = load_checkpoint_file(tiny_detector.checkpoint)['state_dict']
    torch.save(dict(state_dict=state_dict, meta=meta), path := str(tmp_path / 'model.pth'))
    cfg = build_train_config(tiny_detector, tmp_path / 'run')
    assert runs.test(cfg, path)['coco/bbox_mAP_50'] > 0.85
    cfg.resume = True
    with pytest.raises(InputError, match='no training state'):
        runs.train(cfg)
