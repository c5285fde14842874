"""Classify a camera in this process, and print each change: python webcam.py BUNDLE [CAMERA_NUMBER_OR_VIDEO]"""

import sys

import cv2

import vedette

bundle, source = sys.argv[1], sys.argv[2] if len(sys.argv) > 2 else "0"
camera = cv2.VideoCapture(int(source) if source.isdecimal() else source)
if not camera.isOpened():
    sys.exit(f"cannot open {source}")

with vedette.load(bundle) as cascade:
    shown = None
    while (frame := camera.read()[1]) is not None:
        (decision,) = cascade.classify([frame], color="bgr")
        answer = decision.label or "unknown"
        if answer != shown:
            print(shown := answer)
