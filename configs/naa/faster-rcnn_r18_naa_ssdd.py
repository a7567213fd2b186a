_base_ = ['../faster_rcnn/faster-rcnn_r18_ssdd.py', '../_base_/attacks/naa_training.py']
