_base_ = ['../faster_rcnn/faster-rcnn_r50_ssdd.py', '../_base_/attacks/naa_training.py']
