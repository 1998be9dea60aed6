"""One thread for each way to wait in Python, named after it, beside one that keeps the GIL busy."""
import queue, threading, time


def start(work):
    def run():
        with open("/proc/thread-self/comm", "w") as comm:
            comm.write(work.__name__)
        work()

    threading.Thread(target=run, daemon=True).start()


def lock():
    with plain:
        pass


def rlock():
    with reentrant:
        pass


def consumer():
    queue.SimpleQueue().get()


def napper():
    while True:
        time.sleep(0.001)


plain, reentrant = threading.Lock(), threading.RLock()
with plain, reentrant:
    for work in lock, rlock, consumer, napper:
        start(work)
    end = time.monotonic() + 0.4
    while time.monotonic() < end:
        pass
