# Plain training from ImageNet weights, then the hooks of the recommended recipe.
_base_ = ['../rtmdet/rtmdet_r18_ssdd.py', '../_base_/robust_training.py']

pack = dict(type='PackDetInputs')
pretraining = dict(
    model=dict(backbone=dict(frozen_stages=_base_.model.backbone.frozen_stages)),
    custom_hooks=[],
    train_dataloader=dict(dataset=dict(pipeline=[_base_.collage, pack])),
    train_cfg=dict(max_iters=_base_.train_cfg.max_iters),
)

# The first convolution determines the response to a perturbation, so it is not frozen.
model = dict(backbone=dict(frozen_stages=-1))
corruption = dict(type='SARCorruption', prob=0.25)
train_dataloader = dict(dataset=dict(pipeline=[_base_.collage, corruption, pack]))
train_cfg = dict(max_iters=3000)
resume = 'auto'  # the same command continues an interrupted run
