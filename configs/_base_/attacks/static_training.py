# The NAA paper's mix: half of the images are attacked once, before training.
custom_hooks = [
    dict(type='AdversarialTrainingHook', attack=dict(type='FGSM', eps=4), prob=0.5, static=True)
]
