"""The relay's process: `python relay_main.py PORT` passes connections on to that loopback port.

It prints its own port. Each line of JSON on its input then names a method of `Relay` and its
arguments, and gets a line in answer. It ends with its input.
"""

import contextlib
import json
import re
import socket
import socketserver
import sys
import threading

# The clients wait for each answer, so a request's line comes at the start of a read.
_REQUEST = re.compile(rb"((?:GET|HEAD|PUT|POST|PATCH|DELETE) \S+) HTTP/1\.1\r\n")


class Relay(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 256

    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), None)
        self._upstream, self._lock = upstream, threading.Lock()
        self._requests, self._downloaded, self._uploaded = [], 0, 0
        self._bytes_until_cut = self._cuts_left = 0

    def totals(self, known_requests):
        with self._lock:
            return self._requests[known_requests:], self._downloaded, self._uploaded

    def cut(self, after_bytes, times):
        with self._lock:
            self._bytes_until_cut, self._cuts_left = after_bytes, times

    def finish_request(self, client, _):
        with contextlib.suppress(OSError), socket.create_connection(self._upstream) as server:
            answers = threading.Thread(target=self._pump, args=[server, client, False], daemon=True)
            answers.start()
            self._pump(client, server, True)
            answers.join()

    def _pump(self, source, target, is_upload):
        with contextlib.suppress(OSError):
            target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while (data := source.recv(1 << 18)) and self._passes(data, is_upload):
                target.sendall(data)
        for end in (source, target):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def _passes(self, data, is_upload):
        with self._lock:
            self._uploaded += len(data) * is_upload
            self._downloaded += len(data) * (not is_upload)
            if is_upload and (request := _REQUEST.match(data)):
                self._requests.append(request[1].decode())
            self._bytes_until_cut -= len(data)
            is_cut = self._bytes_until_cut < 0 and self._cuts_left > 0
            self._cuts_left -= is_cut
            return not is_cut


if __name__ == "__main__":
    relay = Relay(("127.0.0.1", int(sys.argv[1])))
    threading.Thread(target=relay.serve_forever, daemon=True).start()
    print(relay.server_address[1], flush=True)
    for method, *arguments in map(json.loads, sys.stdin):
        print(json.dumps(getattr(relay, method)(*arguments)), flush=True)
