"""Compares our detections with those of Ultralytics' predictor, and scores the predictor's.

python benchmarks/yolo_predictor.py best.pt data.yaml [DIRECTORY_OF_SAVED_IMAGES ...]
"""

import argparse
from pathlib import Path

import cv2
import numpy as np

from mmdet_sar_adv import load_victim
from mmdet_sar_adv.datasets import get_image_records
from mmdet_sar_adv.datasets.config import build_dataset
from mmdet_sar_adv.metrics import evaluate_detections
from mmdet_sar_adv.structures import Detections, Scene


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('checkpoint')
    parser.add_argument('data')
    parser.add_argument('directories', nargs='*', type=Path)
    args = parser.parse_args()
    victim = load_victim(args.checkpoint)
    from ultralytics import YOLO  # after ``load_victim``, so that its settings are temporary

    model = YOLO(args.checkpoint)
    dataset = dict(type='SSDDDataset', data_root=args.data, split='test', test_mode=True)
    records = get_image_records(build_dataset(dataset))
    for directory in (None, *args.directories):
        detections, differences = [], []
        for record in records:
            path = str(directory / f'{record.path.stem}.png' if directory else record.path)
            (result,) = model.predict(path, conf=0.001, iou=0.7, max_det=300, verbose=False)
            rows = result.boxes.data.cpu().numpy()
            detections.append(Detections(rows[:, :4], rows[:, 4], rows[:, 5].astype(int)))
            (actual,) = victim.detect([Scene(cv2.imread(path))])
            differences.append(np.abs(np.column_stack(actual) - rows))
        metrics, largest = evaluate_detections(records, detections), np.vstack(differences).max(0)
        print(
            f'{directory or "clean"}: AP50 {metrics["ap50"]:.4f}, AP {metrics["ap"]:.4f}; ours '
            f'differ by up to {largest[:4].max():.1g} pixels and {largest[4]:.1g} in score'
        )


if __name__ == '__main__':
    main()
