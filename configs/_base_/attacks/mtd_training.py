# Multi-task adversarial training (Zhang and Wang, arXiv 1907.10310).
custom_hooks = [dict(type='AdversarialTrainingHook', attack=dict(type='MTD', eps=4))]
