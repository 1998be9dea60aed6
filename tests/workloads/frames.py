"""Threads and a forked worker that wait in known Python stacks.

It writes the interpreter's own account of them to `truth`, and reports that it is ready. After a
line of input, two callers take turns at one native site. With `cycle`, a thread's frames form one.
"""

import ctypes
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator

never = threading.Event()


def warte_größer() -> int:
    password = "hunter2-" + "0n-the-heap"
    never.wait()
    return len(password)


def 生成() -> Iterator[int]:
    yield warte_größer()


class Shelf:
    def __init__(self) -> None:
        self.order = sorted([1, 2], key=self.weigh)

    def weigh(self, item: int) -> int:
        return item + sum(
            生成(),
        )


def descend(depth: int = 40) -> None:
    if depth:
        descend(depth - 1)
    time.sleep(1000)


def tie_a_knot() -> None:
    frame = id(sys._getframe())
    ctypes.c_size_t.from_address(frame + 24).value = frame  # f_back, before Python 3.11
    time.sleep(1000)


def start(name: str, body: Callable[[], object]) -> None:
    def run() -> None:
        with open("/proc/thread-self/comm", "w") as comm:
            comm.write(name)
        body()

    threading.Thread(target=run, name=name, daemon=True).start()


def nap(seconds: float) -> int:
    began = time.monotonic_ns()
    time.sleep(seconds)
    return time.monotonic_ns() - began


def fetch_price() -> int:
    return nap(0.012)


def fetch_stock() -> int:
    return nap(0.024)


def in_worker(pipe: int) -> None:
    os.read(pipe, 1)
    os._exit(0)


def describe_threads() -> None:
    with open("truth", "w", encoding="utf-8") as truth:
        for thread in threading.enumerate()[1:]:
            stack = traceback.extract_stack(sys._current_frames()[thread.ident or 0])
            frames = [f"{frame.name} ({os.path.basename(frame.filename)}:{frame.lineno})" for frame in stack]
            print(thread.name, *frames, sep=";", file=truth)


reading, writing = os.pipe()
if os.fork() == 0:
    os.close(writing)
    in_worker(reading)
start("shelf", Shelf)
start("descend", descend)
time.sleep(0.2)
describe_threads()
if sys.argv[1:] == ["cycle"]:
    start("knot", tie_a_knot)
    time.sleep(0.1)
print("ready", os.getpid(), flush=True)
sys.stdin.readline()
naps = [(fetch_price(), fetch_stock()) for _ in range(15)]
print("fetch_price", sum(price for price, _ in naps))
print("fetch_stock", sum(stock for _, stock in naps), flush=True)
os._exit(0)
