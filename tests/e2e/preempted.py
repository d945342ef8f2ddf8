"""Trains with DDP and a DataLoader worker, and saves a checkpoint only on SIGTERM, as docs/checkpointing.md describes.

The ranks share the directory $OUTPUT. Rank 0 appends `resumed STEP`, `trained STEP` and `saved STEP` to its file `progress`.
"""

import os
import signal
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader

OUTPUT = Path(os.environ["OUTPUT"])
CHECKPOINT = OUTPUT / "checkpoint"
stop = torch.zeros(1)


def record(line: str) -> None:
    if dist.get_rank() == 0:
        with (OUTPUT / "progress").open("a") as file:
            print(line, file=file)


def save(step: int, model: torch.nn.Module) -> None:
    time.sleep(float(os.environ.get("SAVE_SECONDS", "1")))
    shards = [None] * dist.get_world_size()
    dist.all_gather_object(shards, model.state_dict())
    if dist.get_rank() == 0:
        torch.save((step, shards), OUTPUT / "partial")
        (OUTPUT / "partial").rename(CHECKPOINT)
    dist.barrier()
    record(f"saved {step}")


def main() -> None:
    dist.init_process_group("gloo")
    model = torch.nn.Linear(4, 1)
    first_step = 0
    if CHECKPOINT.exists():
        first_step, shards = torch.load(CHECKPOINT)
        model.load_state_dict(shards[dist.get_rank()])
    parallel = DistributedDataParallel(model)
    signal.signal(signal.SIGTERM, lambda *_: stop.fill_(1))
    record(f"resumed {first_step}")

    for step, data in enumerate(DataLoader(torch.randn(100_000, 4), batch_size=8, num_workers=1), first_step + 1):
        parallel(data).square().mean().backward()
        time.sleep(0.2)
        record(f"trained {step}")
        # The ranks get the signal at slightly different times, and must save at the same step.
        must_stop = stop.clone()
        dist.all_reduce(must_stop)
        if must_stop:
            save(step, model)
            break
    dist.destroy_process_group()


main()
