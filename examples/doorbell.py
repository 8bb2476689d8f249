"""Announce each visitor and save their highest-quality face crop: `python doorbell.py [VIDEO]`."""

import sys
import time

import cv2

import edgeface

DOORSTEP_ZONE = (80, 0, 560, 480)  # left, top, right, bottom

tracker = edgeface.Tracker(edgeface.Detector(min_face=60), zones=[DOORSTEP_ZONE], memory=90)
camera = cv2.VideoCapture(sys.argv[1] if len(sys.argv) > 1 else 0)
has_frame = True
while has_frame:
    has_frame, frame = camera.read()
    if has_frame:
        tracker.update(frame)
    else:
        tracker.finish()  # Moves the remaining tracks to `tracker.left`.
    for visit in tracker.arrived:
        print(f"Ding dong: visitor {visit.track_id}")
    for visit in tracker.left:
        timestamp = time.strftime("%Y-%m-%d %H.%M.%S")
        cv2.imwrite(f"{timestamp} visitor {visit.track_id}.jpg", visit.snapshot)
camera.release()
