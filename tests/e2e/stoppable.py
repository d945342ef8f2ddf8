"""Stands in for a trainer that saves on SIGTERM, without the cost of importing PyTorch.

It appends what happens to the file $RECORD, and touches $RECORD.alive for as long as it runs. If $EXIT_CODE is set, it
exits with that code at once. The argument is the number of seconds that a save takes.
"""

import os
import signal
import sys
import time

RECORD = os.environ["RECORD"]
signals = []


def record(line: str) -> None:
    print(line, flush=True)
    with open(RECORD, "a") as file:
        print(line, file=file)


def work_until(is_done) -> None:
    while not is_done():
        with open(f"{RECORD}.alive", "w"):
            time.sleep(0.1)


if "EXIT_CODE" in os.environ:
    record("finished")
    sys.exit(int(os.environ["EXIT_CODE"]))

# Like a DataLoader worker, the helper dies of SIGTERM, and the save needs it.
helper = os.spawnlp(os.P_NOWAIT, "sleep", "sleep", "900")
for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
    signal.signal(number, lambda number, _: signals.append(signal.Signals(number).name))
record("started")
work_until(lambda: signals)
saved_at = time.monotonic() + float(sys.argv[1])
work_until(lambda: time.monotonic() > saved_at)
for name in signals:
    record(name)
if os.waitpid(helper, os.WNOHANG) == (0, 0):
    record("saved")
sys.exit(75)
