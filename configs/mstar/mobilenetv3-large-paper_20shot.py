# The paper's setting: the full network, without pretraining. It specifies no crop, augmentation or
# optimiser. For its other shot counts: --cfg-options train_dataloader.dataset.shots=...
_base_ = './mobilenetv3-large_20shot.py'

model = dict(
    backbone=dict(out_indices=(6,), init_cfg=None),
    in_channels=960,
    hidden_channels=1280,
    label_smoothing=0,
    standardise=False,
    mirror=False,
)
train_dataloader = dict(dataset=dict(pipeline=_base_.test_pipeline))
train_cfg = dict(max_iters=300)
optim_wrapper = dict(optimizer=dict(lr=3e-3, weight_decay=0.1))
