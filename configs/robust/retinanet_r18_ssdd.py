# Hardens the RetinaNet. Start it from a trained detector: --cfg-options load_from=...
_base_ = ['../retinanet/retinanet_r18_ssdd.py', '../_base_/robust_training.py']

model = dict(
    # The first convolution determines the response to a perturbation, so it is not frozen.
    backbone=dict(frozen_stages=-1),
    # No ignored anchors: an attack turns untrained anchors into false alarms.
    train_cfg=dict(assigner=dict(pos_iou_thr=0.35, neg_iou_thr=0.35)),
)
train_dataloader = dict(
    sampler=dict(type='InfiniteSampler'),
    batch_sampler=None,
    dataset=dict(
        _delete_=True,
        type='MultiImageMixDataset',
        dataset=dict(_base_.train_dataloader.dataset, pipeline=_base_.train_pipeline[:-1]),
        pipeline=[
            dict(type='ShipCollage', size=(384, 320), pieces=(2, 7)),
            dict(type='PackDetInputs'),
        ],
    ),
)
train_cfg = dict(_delete_=True, type='IterBasedTrainLoop', max_iters=6000, val_interval=3000)
optim_wrapper = dict(type='BFloat16OptimWrapper', channels_last=True, optimizer=dict(lr=8e-4))
param_scheduler = [
    dict(type='LinearLR', start_factor=0.05, by_epoch=False, end=60),
    dict(type='CosineAnnealingLR', eta_min_ratio=0.01, by_epoch=False),
]
default_hooks = dict(checkpoint=dict(by_epoch=False, interval=600))
log_processor = dict(by_epoch=False)
