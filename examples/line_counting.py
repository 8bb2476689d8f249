"""Count the faces that cross the middle of a video: `python line_counting.py VIDEO`. It requires supervision."""

import sys

import supervision as sv

import edgeface

tracker = edgeface.Tracker()
line = None
with edgeface.VideoSource(sys.argv[1]) as video:
    for frame in video:
        if line is None:
            height, width = frame.rgb.shape[:2]
            # This line points down, so "in" is from left to right. A box crosses when all its corners have crossed.
            line = sv.LineZone(start=sv.Point(width / 2, 0), end=sv.Point(width / 2, height))
        faces = tracker.update(frame.rgb, timestamp=frame.timestamp)
        crossed_in, crossed_out = line.trigger(faces.to_supervision())
        for direction, has_crossed in (("right", crossed_in), ("left", crossed_out)):
            for face in faces[has_crossed]:
                print(f"{frame.timestamp:.1f} s: face {face.track_id} crossed to the {direction}")
if line is not None:
    print(f"to the right: {line.in_count}, to the left: {line.out_count}")
