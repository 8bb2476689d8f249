"""Readers of COCO, Pascal VOC, YOLO, FDDB and WIDER FACE annotations."""
