# Fast adversarial training (Wong et al., arXiv 2001.03994).
custom_hooks = [
    dict(
        type='AdversarialTrainingHook',
        attack=dict(type='FGSM', eps=4, random_start=True, step_size=5),
    )
]
