"""A service called front, two services behind it, and its clients, each in a process of its own.

services.py MODEL WORK CLIENTS REQUESTS   each client sends so many requests, one after another

MODEL says how front serves, and WORK what it does for each request. The clients print what they measured.
"""

import asyncio
import concurrent.futures
import contextlib
import os
import queue
import selectors
import signal
import socket
import ssl
import sys
import threading
import time
from collections.abc import Callable

model, work = sys.argv[1:3]
clients, requests = map(int, sys.argv[3:5])
QUESTION, ANSWER = b"q" * 79 + b"\n", b"a" * 99 + b"\n"
front, billing, stock = (socket.create_server(("127.0.0.1", 0), backlog=256) for _ in range(3))
own = threading.local()
pool: queue.Queue[None] = queue.Queue()
ledger = threading.Lock()
server_tls, client_tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
if uses_tls := model.startswith("tls"):
    server_tls.load_cert_chain("certificate.pem")
    client_tls.load_verify_locations("certificate.pem")
    # Tickets are the only answer that the client's last flight gets.
    server_tls.num_tickets = 2 if model == "tls" else 0


def connect(listener: socket.socket) -> socket.socket:
    connection = socket.create_connection(listener.getsockname())
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection


def call(listener: socket.socket) -> None:
    connections = own.__dict__.setdefault("connections", {})
    if listener not in connections:
        connections[listener] = connect(listener)
    connections[listener].sendall(QUESTION)
    connections[listener].recv(len(ANSWER))


def load_item() -> None:
    call(stock)


def rank_items(seconds: float) -> None:
    until = time.thread_time() + seconds
    while time.thread_time() < until:
        for _ in range(20000):
            pass


def look_up_stock(_: int) -> None:
    """Hundreds of these add up to a noticeable time on the fastest machine too."""
    until = time.thread_time() + 30e-6
    while time.thread_time() < until:
        pass


def borrow_connection() -> None:
    pool.get()
    time.sleep(0.02)
    pool.put(None)


def book_order() -> None:
    with ledger:
        time.sleep(0.02)


def handle(number: int) -> None:
    if work in ("slow-peer", "fast-peers"):
        call(stock)
        call(billing)
    elif work in ("many-calls", "few-calls"):
        for _ in range(400 if work == "many-calls" else 2):
            load_item()
    elif work == "compute":
        rank_items(0.08)
    elif work in ("small-pool", "large-pool"):
        borrow_connection()
    elif work == "rare-stall":
        time.sleep(1.2 if number == requests // 2 else 0.002)
    elif work == "lock":
        book_order()
    elif work == "long-poll" or work == "hang" and number == requests - 1:
        threading.Event().wait(0.4 if work == "long-poll" else 60)
    else:
        time.sleep(0.02)


def converse(connection: socket.socket, answer: Callable[[int], None]) -> None:
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if uses_tls and answer is handle:
        connection = server_tls.wrap_socket(connection, server_side=True)
    with connection:
        number = 0
        while connection.recv(len(QUESTION)):
            for _ in range(60 if work == "stream" else 1):
                answer(number)
                connection.sendall(ANSWER)
            number += 1


def serve_with_threads(listener: socket.socket, answer: Callable[[int], None]) -> None:
    while True:
        threading.Thread(target=converse, args=[listener.accept()[0], answer]).start()


def serve_with_processes() -> None:
    while True:
        with front.accept()[0] as connection:
            if os.fork() == 0:
                converse(connection, handle)
                os._exit(0)


def serve_with_one_worker() -> None:
    while True:
        converse(front.accept()[0], handle)


def serve_with_a_pool() -> None:
    def answer(connection: socket.socket) -> None:
        handle(0)
        connection.sendall(ANSWER)

    selector, workers = selectors.EpollSelector(), concurrent.futures.ThreadPoolExecutor(2)
    selector.register(front, selectors.EVENT_READ)
    while True:
        for key, _ in selector.select():
            if key.data is None:
                accepted = front.accept()[0]
                selector.register(accepted, selectors.EVENT_READ, accepted)
            elif key.data.recv(len(QUESTION)):
                workers.submit(answer, key.data)
            else:
                selector.unregister(key.data)


async def serve_with_a_loop() -> None:
    limit = asyncio.Semaphore(2 if work == "small-pool" else 100)

    async def converse(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        peers = [stock, billing] if work in ("slow-peer", "fast-peers") else [billing]
        streams = [await asyncio.open_connection(*peer.getsockname()) for peer in peers]
        while await reader.readline():
            if work == "long-poll":
                with contextlib.suppress(asyncio.TimeoutError):
                    await asyncio.wait_for(asyncio.Event().wait(), 0.4)
            for answers, questions in streams:
                async with limit:
                    questions.write(QUESTION)
                    await answers.readline()
            writer.write(ANSWER)

    await (await asyncio.start_server(converse, sock=front)).serve_forever()


def serve_front() -> None:
    for _ in range(2 if work == "small-pool" else clients):
        pool.put(None)
    servers: dict[str, Callable[[], None]] = {
        "processes": serve_with_processes,
        "worker": serve_with_one_worker,
        "pool": serve_with_a_pool,
        "loop": lambda: asyncio.run(serve_with_a_loop()),
    }
    servers.get(model, lambda: serve_with_threads(front, handle))()


def open_session() -> socket.socket:
    if not uses_tls:
        return connect(front)
    session = client_tls.wrap_socket(connect(front), server_hostname="front")
    # The time between the handshake and the first request belongs to neither.
    time.sleep(0.005)
    return session


def ask(lengths: list[int]) -> None:
    connection = open_session()
    if work == "pipeline":
        for _ in range(requests):
            connection.sendall(QUESTION)
            time.sleep(0.007)
        connection.recv(requests * len(ANSWER), socket.MSG_WAITALL)
        return
    connection.settimeout(1.5)
    for number in range(requests):
        if number > 0 and (model == "worker" or uses_tls):
            connection.close()
            connection = open_session()
        start = time.monotonic_ns()
        connection.sendall(QUESTION)
        try:
            for _ in range(60 if work == "stream" else 1):
                connection.recv(len(ANSWER))
        except TimeoutError:
            pass
        lengths.append(time.monotonic_ns() - start)
    connection.close()


def start(name: str, serve: Callable[[], None]) -> int:
    if child := os.fork():
        return child
    os.setpgid(0, 0)
    signal.alarm(30)
    with open("/proc/self/comm", "w") as comm:
        comm.write(name)
    serve()
    os._exit(1)


billing_seconds = {"slow-peer": 0.15, "fast-peers": 0.002}.get(work, 0.02)
servers = [
    start("billing", lambda: serve_with_threads(billing, lambda _: time.sleep(billing_seconds))),
    start("stock", lambda: serve_with_threads(stock, look_up_stock)),
    start("front", serve_front),
]
time.sleep(0.3)
measured: list[int] = []
threads = [threading.Thread(target=ask, args=[measured]) for _ in range(clients)]
for thread in threads:
    thread.start()
for thread in threads:
    thread.join()
time.sleep(0.05)
for server in servers:
    os.killpg(server, signal.SIGKILL)
print(f"requests {len(measured)}\ntotal_ns {sum(measured)}")
