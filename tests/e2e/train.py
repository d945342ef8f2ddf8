"""Trains a small model with DDP, and prints a digest of its final weights. torchrun starts it.

Each of the first FAULTS attempts halts part of the way, until the test breaks it: from outside, or by writing `raise` or
`hang` to /tmp/fault. Every pod keeps its own checkpoint, and an attempt goes on from the latest that any of them has.
"""

import hashlib
import os
import sys
import time
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

STEPS = 100
CHECKPOINT = Path(f"/tmp/checkpoint-{os.environ['LOCAL_RANK']}")
FAULT = Path("/tmp/fault")


def await_fault() -> None:
    while True:
        fault = FAULT.read_text().strip() if FAULT.exists() and os.environ["LOCAL_RANK"] == "0" else ""
        if fault:
            FAULT.unlink()
        if fault == "raise":
            raise ValueError(f"the loss of rank {dist.get_rank()} is not a number")
        hangs = torch.tensor(int(fault == "hang"))
        dist.all_reduce(hangs)
        if hangs:
            impatient = dist.new_group(timeout=timedelta(seconds=5))
            if fault == "hang":
                time.sleep(3600)
            dist.barrier(impatient)
        time.sleep(0.2)


def main(faults: int, attempt: int) -> None:
    dist.init_process_group("gloo")
    torch.manual_seed(0)
    model = torch.nn.Linear(4, 1)
    checkpoints = [None] * dist.get_world_size()
    dist.all_gather_object(checkpoints, torch.load(CHECKPOINT) if CHECKPOINT.exists() else (0, model.state_dict()))
    first_step, weights = max(checkpoints, key=lambda checkpoint: checkpoint[0])
    model.load_state_dict(weights)
    parallel = DistributedDataParallel(model)

    for step in range(first_step, STEPS):
        if attempt < faults and step >= min(10 * (attempt + 1), STEPS - 1):
            print(f"attempt {attempt} has gone from step {first_step} to {step}", flush=True)
            await_fault()
        data = torch.randn(8, 4, generator=torch.Generator().manual_seed(step * 1000 + dist.get_rank()))
        model.zero_grad()
        (parallel(data) - data.prod(1, keepdim=True)).square().mean().backward()
        with torch.no_grad():
            for parameter in model.parameters():
                # Rounded, since the order of a sum over the ranks can differ with the step at which DDP has begun.
                parameter -= (parameter.grad * 1024).round() / 1024 / 64
        if step % 7 == 6:
            torch.save((step + 1, model.state_dict()), CHECKPOINT)

    final = torch.cat([parameter.detach().flatten() for parameter in model.parameters()])
    print(f"weights {hashlib.sha256(final.numpy().tobytes()).hexdigest()}", flush=True)
    # Gloo's threads sometimes abort the process while Python shuts down, which would be one more failure.
    os._exit(0)


main(int(sys.argv[1]), int(os.environ.get("ROLLCALL_ATTEMPT", "0")))
