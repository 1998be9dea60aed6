"""A server with a thread for each of 16 clients, which is short of the GIL.

A request encodes a document and waits 2 ms for a backend. Each line of input prints their number.
"""

import contextlib
import json
import os
import socket
import sys
import threading
import time

DOCUMENT = [{"id": number, "name": f"item {number}"} for number in range(300)]
served = 0


def handle(connection: socket.socket) -> None:
    global served
    while connection.recv(1):
        json.loads(json.dumps(DOCUMENT))
        time.sleep(0.002)
        served += 1
        connection.send(b"!")


def ask(connection: socket.socket) -> None:
    with contextlib.suppress(ConnectionError):
        while connection.send(b"?") and connection.recv(1):
            pass


pairs = [socket.socketpair() for _ in range(16)]
has_clients = os.fork() == 0
for ours, theirs in pairs:
    (ours if has_clients else theirs).close()
    body, connection = (ask, theirs) if has_clients else (handle, ours)
    threading.Thread(target=body, args=[connection], daemon=not has_clients).start()
if not has_clients:
    print("ready", os.getpid(), flush=True)
    for _ in sys.stdin:
        print("ready", served, flush=True)
