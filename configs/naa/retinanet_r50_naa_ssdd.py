_base_ = ['../retinanet/retinanet_r50_ssdd.py', '../_base_/attacks/naa_training.py']
