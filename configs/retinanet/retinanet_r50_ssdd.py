_base_ = [
    'mmdet::_base_/models/retinanet_r50_fpn.py',
    '../_base_/datasets/ssdd.py',
    '../_base_/runtime.py',
]

# Ships are small, so the anchors are half the usual size.
model = dict(
    backbone=dict(init_cfg=dict(checkpoint='timm://resnet50.a1_in1k')),
    bbox_head=dict(num_classes=1, anchor_generator=dict(octave_base_scale=2)),
)
train_dataloader = dict(batch_size=8, num_workers=4)
train_cfg = dict(max_epochs=24)
optim_wrapper = dict(optimizer=dict(lr=1e-4))
