"""One thread for each way to wait in Python, named after it, beside one that keeps the GIL busy."""

import queue
import threading
import time
from collections.abc import Callable


def start(work: Callable[[], None]) -> None:
    def run() -> None:
        with open("/proc/thread-self/comm", "w") as comm:
            comm.write(work.__name__)
        work()

    threading.Thread(target=run, daemon=True).start()


def lock() -> None:
    with plain:
        pass


def rlock() -> None:
    with reentrant:
        pass


def consumer() -> None:
    queue.SimpleQueue().get()


def napper() -> None:
    while True:
        time.sleep(0.001)


plain, reentrant = threading.Lock(), threading.RLock()
with plain, reentrant:
    for work in lock, rlock, consumer, napper:
        start(work)
    end = time.monotonic() + 0.4
    while time.monotonic() < end:
        pass
