_base_ = './plain.py'

custom_hooks = [
    dict(
        type='AdversarialTrainingHook',
        attack=dict(type='FGSM', eps=8, random_start=True, step_size=10),
    )
]
visualizer = dict(name='hardened')
train_cfg = dict(max_iters=400)
optim_wrapper = dict(optimizer=dict(lr=3e-3))
