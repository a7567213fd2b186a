_base_ = ['../retinanet/retinanet_r18_ssdd.py', '../_base_/attacks/fast_training.py']
