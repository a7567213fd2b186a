# A short NAA on half of the images: the default settings cost three times as much per image.
custom_hooks = [
    dict(
        type='AdversarialTrainingHook',
        attack=dict(type='NAA', eps=4, steps=3, rounds=2, samples=2),
        prob=0.5,
    ),
]
