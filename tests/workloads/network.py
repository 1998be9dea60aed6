"""Both ends of connections whose delays have known causes.

network.py serve HOW [NEXT]     listens on port 80, and asks NEXT, if given, before each answer
network.py call HOW ADDRESS     prints what it measured, and what TCP counted
network.py relay ADDRESS        a proxy on port 80
network.py delay                carries packets between the devices near and far, in 25 ms each way
"""

import contextlib
import fcntl
import os
import select
import socket
import struct
import sys
import threading
import time
from collections import deque

role, how, target = (*sys.argv[1:], "", "")[:3]
BULK = bytes(300_000)
LENGTHS = struct.Struct("II")


def read(connection: socket.socket, length: int) -> bytes:
    data = b""
    while len(data) < length and (piece := connection.recv(min(length - len(data), 32768))):
        data += piece
        if how == "reads-slowly":
            time.sleep(0.015)
    return data


def ask(connection: socket.socket) -> None:
    body = BULK if how == "upload" else b"q" * 60
    wanted = len(BULK) if how == "download" else 100
    head = LENGTHS.pack(len(body), wanted)
    for piece in [head, body] if how.startswith("split") else [head + body]:
        connection.sendall(piece)
    read(connection, wanted)


def rebuild_index() -> None:
    time.sleep(0.12)


def converse(connection: socket.socket) -> None:
    with connection:
        while head := read(connection, LENGTHS.size):
            length, wanted = LENGTHS.unpack(head)
            read(connection, length)
            if how == "slowly":
                rebuild_index()
            if target:
                ask(next_service)
            connection.sendall(bytes(wanted))


def listen() -> socket.socket:
    listener = socket.create_server(("", 80), backlog=1 if how == "short-queue" else 128)
    if how == "reads-slowly":
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 32768)
    announce()
    return listener


def announce() -> None:
    print("ready", os.getpid(), flush=True)


def serve() -> None:
    listener = listen()
    while True:
        threading.Thread(target=converse, args=[listener.accept()[0]]).start()
        if how.endswith("-queue"):
            time.sleep(0.004)


def relay() -> None:
    listener = listen()
    while True:
        ends = [listener.accept()[0], socket.create_connection((how, 80))]
        while data := (source := select.select(ends, [], [])[0][0]).recv(65536):
            ends[source is ends[0]].sendall(data)


def call() -> None:
    start = time.monotonic_ns()
    with socket.socket() as connection, contextlib.suppress(TimeoutError):
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, how != "split")
        connection.settimeout(2.5)
        connection.connect((target, 80))
        for _ in range({"burst": 1, "upload": 4, "download": 4}.get(how, 20)):
            ask(connection)
        info = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 184)
        fields = [("retransmits", "I", 100), ("min_rtt_us", "I", 148), ("window_limited_us", "Q", 176)]
        for name, kind, offset in fields:
            sys.stdout.write(f"{name} {struct.unpack_from(kind, info, offset)[0]}\n")
    sys.stdout.write(f"total_ns {time.monotonic_ns() - start}\n")


def delay() -> None:
    set_interface, tun_without_header = 0x400454CA, 0x1001
    ends = [os.open("/dev/net/tun", os.O_RDWR) for _ in range(2)]
    for end, name in zip(ends, [b"near", b"far"], strict=True):
        fcntl.ioctl(end, set_interface, struct.pack("16sH22x", name, tun_without_header))
    announce()
    packets: deque[tuple[float, int, bytes]] = deque()
    while True:
        timeout = max(0, packets[0][0] - time.monotonic()) if packets else None
        for end in select.select(ends, [], [], timeout)[0]:
            packets.append((time.monotonic() + 0.025, ends[end == ends[0]], os.read(end, 2048)))
        while packets and packets[0][0] <= time.monotonic():
            with contextlib.suppress(OSError):
                os.write(*packets.popleft()[1:])


if role == "call":
    for _ in range(8 if how == "burst" else 1):
        threading.Thread(target=call).start()
else:
    if target:
        next_service = socket.create_connection((target, 80))
    {"serve": serve, "relay": relay, "delay": delay}[role]()
