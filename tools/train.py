"""Run ``mmdet-sar-adv train``."""

import sys

from mmdet_sar_adv.cli import main

if __name__ == '__main__':
    sys.exit(main(['train', *sys.argv[1:]]))
