"""Run ``mmdet-sar-adv test``."""

import sys

from mmdet_sar_adv.cli import main

if __name__ == '__main__':
    sys.exit(main(['test', *sys.argv[1:]]))
