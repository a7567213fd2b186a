"""Run ``mmdet-sar-adv benchmark``."""

import sys

from mmdet_sar_adv.cli import main

if __name__ == '__main__':
    sys.exit(main(['benchmark', *sys.argv[1:]]))
