"""Trains with DDP, and makes one rank hang in each of the ways that are given as KIND:RANK. torchrun starts it.

A hang lasts for HANG_SECONDS, and then training goes on. The kinds `skip` and `exit` last until the attempt ends.
Only the first attempt hangs.
"""

import atexit
import ctypes
import os
import signal
import subprocess
import sys
import threading
import time
from datetime import timedelta

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, Dataset

SECONDS = int(os.environ.get("HANG_SECONDS", "3600"))
STEPS_BETWEEN_HANGS = 10


class Stuck(Dataset):
    def __len__(self) -> int:
        return 1

    def __getitem__(self, index: int) -> int:
        time.sleep(SECONDS)
        return index


def hang(kind: str) -> None:
    if kind == "sleep":
        time.sleep(SECONDS)
    elif kind == "gil":
        ctypes.PyDLL(None).sleep(SECONDS)
    elif kind == "loader":
        list(DataLoader(Stuck(), num_workers=1))
    elif kind == "lock":
        lock = threading.Lock()
        lock.acquire()
        threading.Timer(SECONDS, lock.release).start()
        lock.acquire()
    elif kind == "stop":
        subprocess.Popen(["sh", "-c", f"sleep {SECONDS}; kill -CONT {os.getpid()}"])
        os.kill(os.getpid(), signal.SIGSTOP)
    elif kind == "exit":
        atexit.register(time.sleep, 3600)
        raise ValueError("the loss is not a number")


def monitor() -> None:
    """Output from a helper thread is not progress."""
    while True:
        print("the GPUs are busy", flush=True)
        time.sleep(2)


def main(hangs: list[list[str]]) -> None:
    dist.init_process_group("gloo", timeout=timedelta(seconds=int(os.environ.get("COLLECTIVE_SECONDS", "1800"))))
    metrics = dist.new_group()
    model = DistributedDataParallel(torch.nn.Linear(4, 1))
    threading.Thread(target=monitor, daemon=True).start()
    for kind, rank in [*hangs, ("none", -1)]:
        for _ in range(STEPS_BETWEEN_HANGS):
            model(torch.randn(8, 4)).sum().backward()
            time.sleep(0.3)
        is_chosen = dist.get_rank() == int(rank)
        if is_chosen:
            print(f"rank {rank} hangs: {kind}", flush=True)
            hang(kind)
        if not (is_chosen and kind == "skip"):
            dist.all_reduce(torch.ones(1), group=metrics)
    print("done", flush=True)
    dist.destroy_process_group()


main([hang.split(":") for hang in sys.argv[1:]] if os.environ["ROLLCALL_ATTEMPT"] == "0" else [])
