import pytest
import torch
from helpers import build_train_config

from mmdet_sar_adv.compat import load_checkpoint_file
from mmdet_sar_adv.engine import runs
from mmdet_sar_adv.errors import InputError


def test_class_order_comes_from_checkpoint_and_must_match_config(tiny_detector, tmp_path):
    checkpoint = load_checkpoint_file(tiny_detector.checkpoint)
    for name in ('weight', 'bias'):  # insert a class that is never predicted before 'ship'
        key = f'bbox_head.retina_cls.{name}'
        per_anchor = checkpoint['state_dict'][key].unflatten(0, (3, -1))
        buoy = torch.full_like(per_anchor[:, :1], -100 if name == 'bias' else 0)
        checkpoint['state_dict'][key] = torch.cat([buoy, per_anchor], 1).flatten(0, 1)
    checkpoint['meta']['dataset_meta']['classes'] = ('buoy', 'ship')
    torch.save(checkpoint, path := str(tmp_path / 'model.pth'))

    def run_test(**dataset_settings):
        cfg = build_train_config(tiny_detector, tmp_path)
        cfg.model.bbox_head.num_classes = 2
        cfg.test_dataloader.dataset.update(dataset_settings, data_root='absent')
        return runs.test(cfg, path, data=tiny_detector.data)

    assert run_test()['coco/bbox_mAP_50'] > 0.85
    with pytest.raises(InputError, match=r'(?s)ship.*buoy.*buoy.*ship|buoy.*ship.*ship.*buoy'):
        run_test(metainfo=dict(classes=('ship', 'buoy')))
