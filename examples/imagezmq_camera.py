"""A camera that knows nothing of Vedette: python imagezmq_camera.py tcp://127.0.0.1:5555 [CAMERA_NUMBER_OR_VIDEO]"""

import json
import sys

import cv2
import imagezmq

server, source = sys.argv[1], sys.argv[2] if len(sys.argv) > 2 else "0"
camera = cv2.VideoCapture(int(source) if source.isdecimal() else source)
if not camera.isOpened():
    sys.exit(f"cannot open {source}")

with imagezmq.ImageSender(server) as sender:
    while (frame := camera.read()[1]) is not None:
        reply = sender.send_jpg("gate", cv2.imencode(".jpg", frame)[1])  # the reply is the decision
        print(json.loads(reply)["label"] or "unknown")
