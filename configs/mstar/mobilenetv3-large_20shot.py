# The recommended recipe, tuned on the 17 degree chips outside the few-shot sample.
_base_ = ['../_base_/datasets/mstar.py', '../_base_/runtime.py']

model = dict(
    type='ChipClassifier',
    data_preprocessor=dict(type='DetDataPreprocessor', mean=[76.5], std=[51]),
    # The last two stages would have 2 x 2 feature maps, and add cost but no accuracy.
    backbone=dict(
        type='MobileNetV3',
        arch='large',
        out_indices=(4,),
        init_cfg=dict(type='Pretrained', checkpoint='timm://mobilenetv3_large_100.ra_in1k'),
    ),
    in_channels=112,
    num_classes=10,
    label_smoothing=0.1,
    standardise=True,
    mirror=True,
)
train_cfg = dict(_delete_=True, type='IterBasedTrainLoop', max_iters=2500, val_interval=10**9)
optim_wrapper = dict(
    _delete_=True,
    type='OptimWrapper',
    optimizer=dict(type='AdamW', lr=1e-2, weight_decay=0.5, foreach=True),
)
param_scheduler = [
    dict(type='LinearLR', start_factor=0.04, by_epoch=False, end=75),
    dict(type='CosineAnnealingLR', eta_min=0, by_epoch=False, begin=75),
]
default_hooks = dict(checkpoint=dict(by_epoch=False, interval=500), logger=dict(interval=250))
log_processor = dict(by_epoch=False)
