"""Display tracked faces from a webcam or a video file: `python opencv_webcam.py [VIDEO]`. Press Q to quit."""

import sys

import cv2

import edgeface

tracker = edgeface.Tracker(edgeface.Detector())
camera = cv2.VideoCapture(sys.argv[1] if len(sys.argv) > 1 else 0)
if not camera.isOpened():
    sys.exit("cannot open the camera or video")
while True:
    has_frame, frame = camera.read()
    if not has_frame:
        break
    faces = tracker.update(frame)  # BGR frames need no conversion.
    cv2.imshow("edgeface", faces.draw(frame))
    if cv2.waitKey(1) == ord("q"):
        break
camera.release()
