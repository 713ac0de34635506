"""A relay on loopback before our own server, which can cut a connection at the worst moment."""

import select
import socket
import threading
from contextlib import suppress
from urllib.parse import urlsplit


class Relay:
    def __init__(self, url):
        self._port = urlsplit(url).port
        self._listener = socket.create_server(("127.0.0.1", 0))
        port = self._listener.getsockname()[1]
        self.url = url.replace(f":{self._port}/", f":{port}/") + "?sslmode=disable"
        self._plan = None
        self.cuts = 0

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.refuse()
        self._listener.close()

    def refuse(self):
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)

    def lose_reply(self, to, meanwhile=lambda: None):
        """The next statement with these words commits, and the client never hears of it."""

        def cut(client, server, request):
            _answered(server, request)
            meanwhile()

        self._plan = to, cut

    def lose_request(self, to, meanwhile=lambda: None):
        self._plan = to, lambda *_: meanwhile()

    def delay_request(self, to, until, then):
        """The client is cut off, and its statement reaches the server only after an event."""

        def cut(client, server, request):
            client.shutdown(socket.SHUT_RDWR)
            until.wait(120)
            _answered(server, request)
            then.set()

        self._plan = to, cut

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._carry, args=[client], daemon=True).start()

    def _carry(self, client):
        address = ("127.0.0.1", self._port)
        prepared = {}
        with suppress(OSError), client, socket.create_connection(address) as server:
            while True:
                source = select.select([client, server], [], [])[0][0]
                if not (data := source.recv(1 << 16)):
                    return
                statement = _run_by(data, prepared) if source is client else b""
                if self._plan and self._plan[0].encode() in statement:
                    (_, cut), self._plan = self._plan, None
                    self.cuts += 1
                    cut(client, server, data)
                    return
                (server if source is client else client).sendall(data)


def _run_by(request, prepared):
    """Return what the request runs. A named statement is prepared by one, and bound by others."""
    kind, words = request[:1], request[5:].split(b"\0")
    if kind == b"P" and words[0]:
        prepared[words[0]] = request
        return b""
    return prepared[words[1]] if kind == b"B" and not words[0] else request


def _answered(server, request):
    server.sendall(request)
    reply = b""
    while not reply.endswith(b"Z\0\0\0\5I"):  # ready for a query, and in no transaction
        more = server.recv(1 << 16)
        assert more
        reply += more
