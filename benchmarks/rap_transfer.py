# R-AP made on one detector and scored on another. Run, with SOURCE the former without its suffix:
#   SOURCE=faster-rcnn_r18 mmdet-sar-adv benchmark CONFIG CHECKPOINT --attack THIS_FILE ...
source = dict(config='{{$SOURCE:source}}.py', checkpoint='{{$SOURCE:source}}.pth')
attacks = [
    dict(type='Noise', eps=8),
    dict(type='RAP', name='rap-transfer', psnr=30, sources=[source]),
]
