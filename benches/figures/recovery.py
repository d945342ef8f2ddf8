"""Trains with DDP for ever. Says so after its first step, and crashes when it accepts a connection on port 9000."""

import itertools
import select
import socket
import time

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

dist.init_process_group("gloo")
model = DistributedDataParallel(torch.nn.Linear(4, 1))
trigger = socket.create_server(("", 9000))
for step in itertools.count():
    model(torch.randn(8, 4)).square().mean().backward()
    if step == 0:
        print("started", flush=True)
    if select.select([trigger], [], [], 0)[0]:
        raise ValueError("the loss is not a number")
    time.sleep(0.02)
