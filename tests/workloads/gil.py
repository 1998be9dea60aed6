"""`gil.py 1`: one thread keeps the GIL through a long call. `gil.py 0`: its call lets go of it.

`gil.py 2`, on one CPU, is like 1, but the waiter's last try has timed out when the GIL is released.
"""

import ctypes
import functools
import operator
import os
import sys
import threading
import time
from collections.abc import Callable


def become(name: str, role: str) -> None:
    with open("/proc/thread-self/comm", "w", encoding="ascii") as comm:
        comm.write(name)
    sys.stdout.write(f"{role} {threading.get_native_id()}\n")


def call_library(mode: int) -> None:
    become("caller", "culprit")
    library = ctypes.PyDLL(None) if mode else ctypes.CDLL(None)
    time.sleep(0.2)
    calls: list[Callable[[], object]] = [functools.partial(library.usleep, 400_000)]
    if mode == 2:
        os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))
        calls.append(functools.partial(sum, range(1_000_000)))
    # No bytecode runs between these, so nothing hands the GIL over.
    list(map(operator.call, calls))


def beat(caller: threading.Thread) -> None:
    become("heartbeat", "victim")
    latest = 0
    while caller.is_alive():
        due = time.monotonic_ns() + 5_000_000
        time.sleep(0.005)
        latest = max(latest, time.monotonic_ns() - due)
    sys.stdout.write(f"cost {latest}\n")


def main() -> None:
    caller = threading.Thread(target=call_library, args=[int(sys.argv[1])])
    caller.start()
    beat(caller)


main()
