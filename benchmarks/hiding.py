# The hiding attack and its baseline, for: benchmark CONFIG CHECKPOINT --attack THIS_FILE
attacks = [
    dict(type='Hide', eps=8),
    dict(type='PGD', name='pgd-vanish', eps=8, steps=20, objective='vanish'),
]
