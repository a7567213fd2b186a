# R-AP's losses alone and together, for: benchmark CONFIG CHECKPOINT --attack THIS_FILE
attacks = [
    dict(type='RAP', name='rap-label', psnr=30, losses=('label',)),
    dict(type='RAP', name='rap-shape', psnr=30, losses=('shape',)),
    dict(type='RAP', name='rap-both', psnr=30, losses=('label', 'shape')),
]
