_base_ = './faster-rcnn_r50_ssdd.py'

# Fewer channels, for training on a CPU.
model = dict(
    backbone=dict(depth=18, frozen_stages=0, init_cfg=dict(checkpoint='timm://resnet18.a1_in1k')),
    neck=dict(in_channels=[64, 128, 256, 512], out_channels=64),
    rpn_head=dict(in_channels=64, feat_channels=64),
    roi_head=dict(
        bbox_roi_extractor=dict(out_channels=64),
        bbox_head=dict(in_channels=64, fc_out_channels=256),
    ),
)
train_dataloader = dict(batch_size=4, num_workers=0)
train_cfg = dict(max_epochs=8)
optim_wrapper = dict(optimizer=dict(lr=4e-4))
