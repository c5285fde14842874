"""One answer for each road sign in a video: python tracked_signs.py BUNDLE VIDEO

DETR finds the signs, motpy follows them, and Vedette names each one or calls it unknown.
It needs: pip install ".[transformers]" motpy
"""

import sys

import cv2
import motpy
import transformers
from PIL import Image

import vedette

DETECTOR, SIGN = "facebook/detr-resnet-50", "stop sign"  # COCO's only road sign, for which DETR takes others too
DETECTOR_SIDE_PX = 320  # for a CPU. At its own 800, DETR finds smaller signs
MARGIN = 0.1  # on each side, as in the pictures that the bundle was trained on


def with_margin(left, top, right, bottom):
    width, height = right - left, bottom - top
    return left - MARGIN * width, top - MARGIN * height, (1 + 2 * MARGIN) * width, (1 + 2 * MARGIN) * height


def report(events):
    for event in events:
        print(f"{event.label or 'unknown'}, best seen at {event.captured_at:.1f} s, from {event.frames} frames")


bundle, path = sys.argv[1:]
video = cv2.VideoCapture(path)
if not video.isOpened():
    sys.exit(f"cannot open {path}")
detect = transformers.pipeline("object-detection", DETECTOR)
detect.image_processor.size = {"shortest_edge": DETECTOR_SIDE_PX, "longest_edge": 2 * DETECTOR_SIDE_PX}
tracker = motpy.MultiObjectTracker(dt=1 / video.get(cv2.CAP_PROP_FPS))

with vedette.load(bundle) as cascade:
    cascade.tracks.timeout_s = 60  # on a small CPU, the detector may take longer over a frame than the usual 5
    while (picture := video.read()[1]) is not None:
        picture = cv2.cvtColor(picture, cv2.COLOR_BGR2RGB)
        found = [each["box"] for each in detect(Image.fromarray(picture)) if each["label"] == SIGN]
        tracker.step([motpy.Detection([box["xmin"], box["ymin"], box["xmax"], box["ymax"]]) for box in found])
        seen = tracker.active_tracks(max_staleness=1)  # not those that it only predicts
        objects = [{"box": with_margin(*each.box), "track": each.id} for each in seen]
        cascade.classify([vedette.Frame(picture, objects=objects, captured_at=video.get(cv2.CAP_PROP_POS_MSEC) / 1000)])
        report(cascade.take_events())
    report(cascade.take_events(end_tracks=True))
