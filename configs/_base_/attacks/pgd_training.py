# PGD training (Madry et al., arXiv 1706.06083), with three steps.
custom_hooks = [dict(type='AdversarialTrainingHook', attack=dict(type='PGD', eps=4, steps=3))]
