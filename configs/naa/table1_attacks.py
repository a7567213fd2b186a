# The attacks of the NAA paper's Table 1, for: benchmark CONFIG CHECKPOINT --attack THIS_FILE
# The paper states no budget. At eps 96, FGSM leaves the Faster R-CNN the AP50 that it reports.
attacks = [dict(type=name, eps=96) for name in ('Noise', 'FGSM', 'AdvGAN', 'SINI', 'TIM', 'NAA')]
