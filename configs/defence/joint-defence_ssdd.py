# Set the model to defend with: --cfg-options model.config=... model.checkpoint=...
_base_ = 'mmdet::_base_/default_runtime.py'
custom_imports = dict(imports=['mmdet_sar_adv'])

model = dict(
    type='JointDefenceTrainer', config='victim.py', checkpoint='victim.pth', denoised_share=0.5
)
train_dataloader = dict(
    batch_size=12,
    num_workers=0,
    sampler=dict(type='InfiniteSampler'),
    dataset=dict(
        type='AttackPairs',
        dataset=dict(type='SSDDDataset', data_root='data/ssdd', split='train_minus_holdout'),
        attacks=[dict(type=name, eps=4) for name in ('FGSM', 'BIM', 'MI', 'NAA', 'CW')],
        images=[200, 48, 48, 40, 24],
    ),
)
train_cfg = dict(type='IterBasedTrainLoop', max_iters=1400)
optim_wrapper = dict(
    type='OptimWrapper',
    optimizer=dict(type='AdamW', lr=2e-3, weight_decay=0.05),
    clip_grad=dict(max_norm=100),
)
param_scheduler = [
    dict(type='LinearLR', start_factor=0.05, by_epoch=False, end=50),
    dict(type='CosineAnnealingLR', eta_min_ratio=0.01, by_epoch=False),
]
default_hooks = dict(checkpoint=dict(by_epoch=False, interval=500, max_keep_ckpts=2))
log_processor = dict(by_epoch=False)
randomness = dict(seed=0)
