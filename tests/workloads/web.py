"""The standard library's HTTP server with a thread for each connection, or clients for any server.

web.py serve PORT               each request renders a page, and every fourth saves it under a lock
web.py ask PORT SECONDS PATH... three clients ask for the paths in turn, and then end
"""

import http.client
import http.server
import itertools
import json
import sys
import threading
import time

store = threading.Lock()
served = itertools.count()


def save_page() -> None:
    with store:
        time.sleep(0.06)


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        page = json.dumps([{"item": number} for number in range(2000)]).encode()
        if next(served) % 4 == 0:
            save_page()
        self.send_response(200)
        self.send_header("Content-Length", str(len(page)))
        self.end_headers()
        self.wfile.write(page)


def ask(port: int, until: float, paths: list[str]) -> None:
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=5)
    for path in itertools.takewhile(lambda _: time.monotonic() < until, itertools.cycle(paths)):
        connection.request("GET", path)
        connection.getresponse().read()
        time.sleep(0.003)


if sys.argv[1] == "serve":
    http.server.ThreadingHTTPServer(("127.0.0.1", int(sys.argv[2])), Handler).serve_forever()
else:
    end = time.monotonic() + float(sys.argv[3])
    for _ in range(3):
        threading.Thread(target=ask, args=[int(sys.argv[2]), end, sys.argv[4:]]).start()
