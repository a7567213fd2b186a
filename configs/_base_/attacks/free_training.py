# Free adversarial training (Shafahi et al., arXiv 1904.12843).
custom_hooks = [
    dict(
        type='AdversarialTrainingHook',
        attack=dict(type='FGSM', eps=4, random_start=True),
        replays=4,
    )
]
