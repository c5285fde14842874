"""A Ray cluster on this machine. Each line read is a folder to start a node in, or empty to kill the last node.
Each is answered with the cluster's address."""

import os
import sys
from unittest import mock

from ray._private.node import Node
from ray.cluster_utils import Cluster

if __name__ == "__main__":
    cluster, nodes = Cluster(enable_token_auth=False), []
    # Even with statistics and the dashboard off, the head's API server asks the clouds' metadata services where it is.
    # Tasks do without it. And given a count of TPUs, a node does not ask Google's about any.
    with mock.patch.object(Node, "start_api_server"):
        for line in sys.stdin:
            if folder := line.strip():
                os.chdir(folder)
                os.environ["VEDETTE_CACHE"] = folder
                options = {"include_dashboard": False, "include_log_monitor": False, "no_monitor": True}
                nodes.append(cluster.add_node(num_cpus=1, resources={"TPU": 0}, node_ip_address="127.0.0.1", **options))
            else:
                cluster.remove_node(nodes.pop(), allow_graceful=False)
            print(cluster.address, flush=True)
    cluster.shutdown()
