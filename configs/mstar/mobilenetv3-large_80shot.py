_base_ = './mobilenetv3-large_20shot.py'

train_dataloader = dict(dataset=dict(shots=80))
train_cfg = dict(max_iters=1500)
