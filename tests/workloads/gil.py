"""`gil.py 1`: one thread keeps the GIL through a long call. `gil.py 0`: its call lets go of it."""

import ctypes
import sys
import threading
import time


def become(name: str, role: str) -> None:
    with open("/proc/thread-self/comm", "w", encoding="ascii") as comm:
        comm.write(name)
    sys.stdout.write(f"{role} {threading.get_native_id()}\n")


def call_library(keeps_gil: bool) -> None:
    become("caller", "culprit")
    library = ctypes.PyDLL(None) if keeps_gil else ctypes.CDLL(None)
    time.sleep(0.2)
    library.usleep(400_000)


def beat(caller: threading.Thread) -> None:
    become("heartbeat", "victim")
    latest = 0
    while caller.is_alive():
        due = time.monotonic_ns() + 5_000_000
        time.sleep(0.005)
        latest = max(latest, time.monotonic_ns() - due)
    sys.stdout.write(f"cost {latest}\n")


def main() -> None:
    caller = threading.Thread(target=call_library, args=[sys.argv[1] == "1"])
    caller.start()
    beat(caller)


main()
