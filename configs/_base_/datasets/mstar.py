# --data overrides data_root. randomness.seed selects the few-shot sample.
data_root = 'data/mstar'

# Use a centre crop: the size of a chip leaks its class.
train_pipeline = [
    dict(type='LoadImageFromFile', color_type='grayscale'),
    dict(type='RandomChipPose', size=64),
    dict(type='PackChipInputs', meta_keys=('img_path', 'img_shape')),
]
test_pipeline = [
    dict(type='LoadImageFromFile', color_type='grayscale'),
    dict(type='CenterCrop', crop_size=64),
    dict(type='PackChipInputs'),
]

train_dataloader = dict(
    batch_size=32,
    num_workers=0,
    sampler=dict(type='InfiniteSampler'),
    dataset=dict(
        type='MSTARDataset', data_root=data_root, split='train', shots=20, pipeline=train_pipeline
    ),
)
# The 15 degree chips, evaluated once after training. To tune, set split='holdout' and shots.
val_dataloader = dict(
    batch_size=64,
    num_workers=0,
    sampler=dict(type='DefaultSampler', shuffle=False),
    dataset=dict(
        type='MSTARDataset',
        data_root=data_root,
        split='test',
        test_mode=True,
        pipeline=test_pipeline,
    ),
)
test_dataloader = val_dataloader
val_evaluator = dict(type='ChipAccuracy')
test_evaluator = dict(type='ChipAccuracy')
