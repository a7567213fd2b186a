_base_ = './retinanet_r18_ssdd.py'

model = dict(
    backbone=dict(
        _delete_=True,
        type='MobileNetV3',
        arch='large',
        out_indices=(1, 2, 4, 5),
        init_cfg=dict(type='Pretrained', checkpoint='timm://mobilenetv3_large_100.ra_in1k'),
    ),
    neck=dict(in_channels=[24, 40, 112, 160]),
)
optim_wrapper = dict(optimizer=dict(lr=1e-3))
