"""A stand-in for `vllm serve` on two hosts. Each token takes a round trip to the follower.

GET /v1/completions?tokens=N streams N lines and then "done". Without N it streams until GET /release.
Either process crashes on SIGUSR1. The follower exits when it has lost the head. Like vLLM, a head that has lost its
follower keeps its requests open, and waits for them on SIGTERM.
"""

import argparse
import os
import signal
import socket
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PEER_PORT = 29501
TOKEN_SECONDS = 0.1

parser = argparse.ArgumentParser()
parser.add_argument("--master-addr")
parser.add_argument("--headless", action="store_true")
parser.add_argument("--load-seconds", type=float, default=0)
args, _ = parser.parse_known_args()

released, terminated = threading.Event(), threading.Event()
peer_lock = threading.Lock()


def end(message, code):
    print(message, flush=True)
    os._exit(code)


def follow():
    signal.signal(signal.SIGTERM, lambda *_: end("stopped", 0))
    while True:
        try:
            head = socket.create_connection((args.master_addr, PEER_PORT), timeout=1)
            break
        except OSError:
            time.sleep(0.2)
    head.settimeout(None)
    while step := head.recv(1):
        head.send(step)
    end("lost the head", 1)


def generate_token():
    with peer_lock:
        try:
            follower.send(b"t")
            answer = follower.recv(1)
        except OSError:
            answer = None
    if not answer:
        print("lost the follower", flush=True)
        threading.Event().wait()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        path, _, tokens = self.path.partition("?tokens=")
        if path == "/release":
            released.set()
        elif path == "/v1/completions":
            for _ in range(int(tokens)) if tokens else iter(released.is_set, True):
                time.sleep(TOKEN_SECONDS)
                generate_token()
                self.wfile.write(b"token\n")
            self.wfile.write(b"done\n")

    def log_message(self, *_):
        pass


signal.signal(signal.SIGUSR1, lambda *_: end("RuntimeError: crashed", 1))
if args.headless:
    follow()

signal.signal(signal.SIGTERM, lambda *_: end("stopped", 0))
follower, _ = socket.create_server(("", PEER_PORT)).accept()
time.sleep(args.load_seconds)
server = ThreadingHTTPServer(("", 8000), Handler)
signal.signal(signal.SIGTERM, lambda *_: terminated.set())
threading.Thread(target=server.serve_forever, daemon=True).start()
print("serving", flush=True)
terminated.wait()
print("draining", flush=True)
while threading.active_count() > 2:
    time.sleep(TOKEN_SECONDS)
end("drained", 0)
