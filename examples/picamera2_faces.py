"""Print the track ID and box of each face in a Raspberry Pi camera stream."""

from picamera2 import Picamera2

import edgeface

FRAME_SIZE = (640, 480)

tracker = edgeface.Tracker(edgeface.Detector())
with Picamera2() as camera:
    camera.configure(camera.create_video_configuration(main={"size": FRAME_SIZE, "format": "RGB888"}))
    camera.start()
    while True:
        for face in tracker.update(camera.capture_array("main")):
            print(face.track_id, face.xyxy.round())
