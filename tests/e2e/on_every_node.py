"""Runs a task on each node of the Ray cluster, prints their host names, and keeps running like a server."""

import signal
import socket

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

ray.init(address="auto")
host_name = ray.remote(lambda: socket.gethostname())
pinned = [NodeAffinitySchedulingStrategy(node["NodeID"], soft=False) for node in ray.nodes()]
hosts = ray.get([host_name.options(scheduling_strategy=strategy).remote() for strategy in pinned])
print("tasks ran on:", *sorted(hosts), flush=True)
signal.pause()
