"""Use a custom detector, here YuNet, as either stage of a cascade: `python own_detector.py YUNET.onnx IMAGE`."""

import sys

import numpy as np

import edgeface
from edgeface.yunet import YuNet

model_path, image_path = sys.argv[1:]
yunet = YuNet(model_path)


def detect_with_yunet(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Map (height, width, 3) uint8 pixels to (N, 4) xyxy boxes and (N,) confidences."""
    return yunet(image)


for stages in (["npd", detect_with_yunet], [detect_with_yunet, "mtcnn"]):
    faces = edgeface.Detector(stages).detect(image_path)
    print(faces.xyxy.round().tolist())
