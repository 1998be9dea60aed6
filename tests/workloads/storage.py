"""A service that keeps its data in the folder "disk", and its client, which prints what it measured.

storage.py sync|read|append|dirty SECONDS
"""

import os
import random
import socket
import sys
import time

work, seconds = sys.argv[1], float(sys.argv[2])
listener = socket.create_server(("127.0.0.1", 0))
data = os.open("disk/orders.db", os.O_RDWR | os.O_CREAT)


def save_order() -> None:
    os.pwrite(data, bytes(4096), 0)
    os.fdatasync(data)


def load_items() -> None:
    pages = os.fstat(data).st_size // 4096
    for _ in range(1500):
        os.pread(data, 100, 4096 * random.randrange(pages))


def append_log() -> None:
    os.write(data, bytes(4 << 20 if work == "dirty" else 100))


if os.fork() == 0:
    connection = listener.accept()[0]
    while connection.recv(100):
        {"sync": save_order, "read": load_items}.get(work, append_log)()
        connection.sendall(bytes(100))
    os._exit(0)

with socket.create_connection(listener.getsockname()) as connection:
    end, lengths = time.monotonic() + seconds, []
    while (start := time.monotonic()) < end:
        connection.sendall(bytes(100))
        connection.recv(100)
        lengths.append(time.monotonic() - start)
        time.sleep(0.005)
os.wait()
print(f"requests {len(lengths)}\nlongest_ns {int(max(lengths) * 1e9)}")
