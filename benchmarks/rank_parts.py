# ``rank`` with one part changed at a time, for: benchmark CONFIG CHECKPOINT --attack THIS_FILE
attacks = [
    dict(type='Rank', name='full'),
    dict(type='Rank', name='no-false-alarms', objective=dict(type='Rank', false_alarms=0)),
    dict(type='Rank', name='ten-false-alarms', objective=dict(type='Rank', false_alarms=10)),
    dict(type='Rank', name='no-hits', objective=dict(type='Rank', hits=0)),
    dict(type='Rank', name='no-shielding', objective=dict(type='Rank', shielding=0)),
    dict(type='Rank', name='no-schedule', objective=dict(type='Rank', progress=0.5)),
    dict(type='Rank', name='no-momentum', momentum=0),
    dict(type='PGD', name='pgd-steps', objective='rank'),
]
