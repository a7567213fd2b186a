# The hooks of the recommended recipe. Add this file to the _base_ of any detector's config.
custom_hooks = [
    dict(
        type='AdversarialTrainingHook',
        attack=dict(type='FGSM', eps=8, random_start=True),
        replays=3,
    ),
    dict(type='AdversarialEvalHook', attack=dict(type='Rank', eps=4, steps=3)),
]
