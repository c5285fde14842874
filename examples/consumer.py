"""Act on a server's rejections, in plain pyzmq: python consumer.py tcp://127.0.0.1:5556"""

import json
import sys

import zmq

feed = zmq.Context().socket(zmq.SUB)
feed.subscribe("rejected/")  # topics are STATUS/STREAM/
feed.connect(sys.argv[1])
while True:
    _, message = feed.recv_multipart()
    decision = json.loads(message)
    print(f"unknown on {decision['stream']}: refused by {decision['reason']}", flush=True)
