# Needs the extra [mmrotate], and rotated labels such as RBox_SSDD of the official release.
_base_ = ['../_base_/datasets/ssdd.py', '../_base_/runtime.py']

# RTMDet's rotated head, on the backbone and neck of retinanet_r18_ssdd.py.
model = dict(
    _scope_='mmrotate',
    type='mmdet.RTMDet',
    data_preprocessor=dict(
        type='mmdet.DetDataPreprocessor',
        mean=[123.675, 116.28, 103.53],
        std=[58.395, 57.12, 57.375],
        bgr_to_rgb=True,
        pad_size_divisor=32,
        boxtype2tensor=False,
    ),
    backbone=dict(
        type='mmdet.ResNet',
        depth=18,
        out_indices=(1, 2, 3),
        frozen_stages=0,
        init_cfg=dict(type='Pretrained', checkpoint='timm://resnet18.a1_in1k'),
    ),
    neck=dict(type='mmdet.FPN', in_channels=[128, 256, 512], out_channels=96, num_outs=3),
    bbox_head=dict(
        type='RotatedRTMDetSepBNHead',
        num_classes=1,
        in_channels=96,
        feat_channels=96,
        stacked_convs=2,
        angle_version='le90',
        anchor_generator=dict(type='mmdet.MlvlPointGenerator', offset=0, strides=[8, 16, 32]),
        bbox_coder=dict(type='DistanceAnglePointCoder', angle_version='le90'),
        loss_cls=dict(type='mmdet.QualityFocalLoss', use_sigmoid=True, beta=2.0),
        loss_bbox=dict(type='RotatedIoULoss', mode='linear', loss_weight=2.0),
        with_objectness=False,
        exp_on_reg=True,
    ),
    train_cfg=dict(
        assigner=dict(
            type='mmdet.DynamicSoftLabelAssigner', iou_calculator=dict(type='RBboxOverlaps2D')
        ),
        allowed_border=-1,
        pos_weight=-1,
    ),
    test_cfg=dict(
        nms_pre=2000,
        min_bbox_size=0,
        score_thr=0.05,
        nms=dict(type='nms_rotated', iou_threshold=0.1),
        max_per_img=2000,
    ),
)

train_pipeline, test_pipeline = _base_.train_pipeline, _base_.test_pipeline
train_pipeline[1] = test_pipeline[2] = dict(type='LoadAnnotations', box_type='rbox')
train_dataloader = dict(dataset=dict(pipeline=train_pipeline))
val_dataloader = dict(dataset=dict(pipeline=test_pipeline))
test_dataloader = dict(dataset=dict(pipeline=test_pipeline))
visualizer = dict(type='mmrotate.RotLocalVisualizer')
train_cfg = dict(max_epochs=12)
optim_wrapper = dict(optimizer=dict(lr=6e-4))
