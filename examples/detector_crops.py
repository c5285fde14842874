"""Classify what a detector finds, as one batch: python detector_crops.py tcp://127.0.0.1:5555 PICTURE"""

import sys

import cv2

import vedette

SMALLEST_PX = 16


def detect(picture):
    """Boxes around whatever is not dark. Put your own detector here."""
    outlines, _ = cv2.findContours(
        (picture.max(axis=2) > 8).astype("uint8"), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE
    )
    return sorted(box for box in map(cv2.boundingRect, outlines) if min(box[2:]) >= SMALLEST_PX)


server, picture = sys.argv[1], cv2.imread(sys.argv[2])
boxes = detect(picture)
with vedette.Client(server) as client:
    crops = [picture[y : y + height, x : x + width] for x, y, width, height in boxes]
    for box, decision in zip(boxes, client.classify(crops, color="bgr"), strict=True):
        print(box, decision.label or "unknown")
