# Set the victim with: --cfg-options model.config=... model.checkpoint=...
_base_ = 'mmdet::_base_/default_runtime.py'
custom_imports = dict(imports=['mmdet_sar_adv'])

model = dict(type='AdvGANTrainer', config='victim.py', checkpoint='victim.pth', eps=4)
train_dataloader = dict(
    batch_size=1,
    num_workers=0,
    sampler=dict(type='DefaultSampler', shuffle=True),
    dataset=dict(
        type='SSDDDataset',
        data_root='data/ssdd',
        split='train',
        # No resizing: the generator works on stored images.
        pipeline=[
            dict(type='LoadImageFromFile'),
            dict(type='LoadAnnotations', with_bbox=True),
            dict(type='PackDetInputs'),
        ],
    ),
)
train_cfg = dict(type='EpochBasedTrainLoop', max_epochs=4)
optim_wrapper = dict(
    type='OptimWrapper', optimizer=dict(type='Adam', lr=1e-3), clip_grad=dict(max_norm=1)
)
param_scheduler = dict(type='CosineAnnealingLR', convert_to_iter_based=True)
randomness = dict(seed=0)
