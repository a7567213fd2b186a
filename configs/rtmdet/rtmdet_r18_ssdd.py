# A plain detector for small ships: RTMDet's head and assigner on a ResNet-18 with ImageNet weights.
_base_ = ['../_base_/datasets/ssdd.py', '../_base_/runtime.py']

model = dict(
    type='RTMDet',
    data_preprocessor=dict(
        type='DetDataPreprocessor',
        mean=[123.675, 116.28, 103.53],
        std=[58.395, 57.12, 57.375],
        bgr_to_rgb=True,
        pad_size_divisor=32,
    ),
    backbone=dict(
        type='ResNet',
        depth=18,
        frozen_stages=0,
        norm_eval=False,
        init_cfg=dict(type='Pretrained', checkpoint='timm://resnet18.a1_in1k'),
    ),
    neck=dict(
        type='FPN',
        in_channels=[64, 128, 256, 512],
        out_channels=64,
        num_outs=4,
        norm_cfg=dict(type='BN'),
    ),
    bbox_head=dict(
        type='RTMDetSepBNHead',
        num_classes=1,
        in_channels=64,
        feat_channels=64,
        stacked_convs=2,
        # The assigner needs a point inside each box, and many ships are under 8 pixels wide.
        anchor_generator=dict(type='MlvlPointGenerator', offset=0.5, strides=[4, 8, 16, 32]),
        bbox_coder=dict(type='DistancePointBBoxCoder'),
        loss_cls=dict(type='QualityFocalLoss', use_sigmoid=True, beta=2.0, loss_weight=1.0),
        loss_bbox=dict(type='GIoULoss', loss_weight=2.0),
        with_objectness=False,
        exp_on_reg=True,
        norm_cfg=dict(type='BN'),
        act_cfg=dict(type='ReLU', inplace=True),
    ),
    train_cfg=dict(
        assigner=dict(type='DynamicSoftLabelAssigner', topk=13), allowed_border=-1, pos_weight=-1
    ),
    test_cfg=dict(
        nms_pre=1000,
        min_bbox_size=0,
        score_thr=0.01,
        nms=dict(type='nms', iou_threshold=0.5),
        max_per_img=100,
    ),
)

resize = dict(type='Resize', scale=(640, 480), keep_ratio=True)
train_pipeline = [*_base_.train_pipeline[:2], resize, _base_.train_pipeline[3]]
test_pipeline = [_base_.test_pipeline[0], resize, *_base_.test_pipeline[2:]]
collage = dict(type='ShipCollage', size=(320, 320), pieces=(1, 6), zoom=(0.6, 1.4), density=0.7)
train_dataloader = dict(
    batch_size=6,
    sampler=dict(type='InfiniteSampler'),
    batch_sampler=None,
    dataset=dict(
        _delete_=True,
        type='MultiImageMixDataset',
        dataset=dict(_base_.train_dataloader.dataset, pipeline=train_pipeline),
        pipeline=[collage, dict(type='PackDetInputs')],
    ),
)
val_dataloader = dict(dataset=dict(pipeline=test_pipeline))
test_dataloader = dict(dataset=dict(pipeline=test_pipeline))

train_cfg = dict(_delete_=True, type='IterBasedTrainLoop', max_iters=3000, val_interval=1500)
optim_wrapper = dict(
    type='BFloat16OptimWrapper',
    channels_last=True,
    optimizer=dict(lr=1e-3),
    paramwise_cfg=dict(norm_decay_mult=0, bias_decay_mult=0, bypass_duplicate=True),
)
param_scheduler = [
    dict(type='LinearLR', start_factor=0.05, by_epoch=False, end=60),
    dict(type='CosineAnnealingLR', eta_min_ratio=0.01, by_epoch=False),
]
default_hooks = dict(checkpoint=dict(by_epoch=False, interval=300))
log_processor = dict(by_epoch=False)
