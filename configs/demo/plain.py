# A detector small enough to train from scratch in under a minute. See "mmdet-sar-adv demo".
_base_ = ['../_base_/datasets/ssdd.py', '../_base_/runtime.py']

model = dict(
    type='RetinaNet',
    data_preprocessor=dict(
        type='DetDataPreprocessor', mean=[50] * 3, std=[50] * 3, pad_size_divisor=16
    ),
    backbone=dict(
        type='ResNet',
        depth=18,
        stem_channels=16,
        base_channels=16,
        num_stages=3,
        strides=(1, 2, 2),
        dilations=(1, 1, 1),
        out_indices=(1, 2),
        norm_eval=False,
    ),
    neck=dict(type='FPN', in_channels=[32, 64], out_channels=32, num_outs=2),
    bbox_head=dict(
        type='RetinaHead',
        num_classes=1,
        in_channels=32,
        feat_channels=32,
        stacked_convs=1,
        anchor_generator=dict(
            type='AnchorGenerator', scales=[2.5], ratios=[0.5, 1, 2], strides=[8, 16]
        ),
        loss_cls=dict(type='FocalLoss'),
        loss_bbox=dict(type='L1Loss'),
    ),
    train_cfg=dict(
        assigner=dict(type='MaxIoUAssigner', pos_iou_thr=0.4, neg_iou_thr=0.3, min_pos_iou=0),
        allowed_border=-1,
        pos_weight=-1,
    ),
    test_cfg=dict(
        nms_pre=300, score_thr=0.05, nms=dict(type='nms', iou_threshold=0.4), max_per_img=100
    ),
)

_base_.train_pipeline[2].scale = _base_.test_pipeline[1].scale = (96, 96)
train_dataloader = dict(
    batch_size=16,
    sampler=dict(type='InfiniteSampler'),
    batch_sampler=None,
    dataset=dict(split='train', pipeline=_base_.train_pipeline),
)
test_dataloader = dict(dataset=dict(pipeline=_base_.test_pipeline))
val_cfg = val_dataloader = val_evaluator = None

train_cfg = dict(_delete_=True, type='IterBasedTrainLoop', max_iters=500)
optim_wrapper = dict(optimizer=dict(lr=4e-3))
param_scheduler = [
    dict(type='LinearLR', start_factor=0.1, by_epoch=False, end=20),
    dict(type='CosineAnnealingLR', eta_min_ratio=0.02, by_epoch=False),
]
default_hooks = dict(checkpoint=dict(by_epoch=False, interval=10**6))
log_processor = dict(by_epoch=False)
log_level = 'ERROR'

attacks = [dict(type=name, eps=8) for name in ('Noise', 'PGD', 'Rank')]
