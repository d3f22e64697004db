"""A server in this process, on a loopback port, and a client for it."""

import io
import json
import threading
import time
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from typing import Any, NamedTuple
from urllib.parse import urlencode

from PIL import Image

from kcvqg.server.access import Access
from kcvqg.server.app import make_app
from kcvqg.server.listener import http_server, listen, url

TOKEN = "0123456789abcdef-token"
PATIENCE = 120


class Reply(NamedTuple):
    status: int
    body: Any
    headers: Any


def encoded(frame, kind="PNG"):
    Image.fromarray(frame).save(buffer := io.BytesIO(), kind)
    return buffer.getvalue()


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def reply(connection):
    with closing(connection):
        response = connection.getresponse()
        text = response.read().decode()
        is_json = response.headers["Content-Type"] == "application/json"
        return Reply(response.status, json.loads(text) if is_json else text, response.headers)


class Client:
    def __init__(self, address, token=None):
        self.address, self.url = address, f"http://{address}"
        self.headers = {"Authorization": f"Bearer {token}"} if token else {}

    def send(self, path, body=None, headers=None, method="POST", **query):
        """The connection, whose reply is still to be read."""
        connection = HTTPConnection(self.address, timeout=PATIENCE)
        connection.request(method, f"{path}?{urlencode(query)}", body, self.headers | (headers or {}))
        return connection

    def post(self, *arguments, **query):
        return reply(self.send(*arguments, **query))

    def get(self, path, headers=None):
        return self.post(path, None, headers, "GET")

    def await_metric(self, line):
        until(lambda: f"\n{line}\n" in self.get("/metrics").body)

    def enqueue(self, requests):
        """Sends each (path, photo, query) once the one before it is held, so their order is known."""
        connections = []
        for path, photo, query in requests:
            connections.append(self.send(path, photo, **query))
            self.await_metric(f"kcvqg_queue {len(connections)}.0")
        return connections


@contextmanager
def serving(generator, queue=64, max_mib=1, **rules):
    access = Access(**rules)
    server = http_server(make_app(generator, access, queue, max_mib))
    with listen(access, 0) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield Client(url(listener).removeprefix("http://"), rules.get("token"))
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def held_back(generator, monkeypatch):
    """`ask_each` starts only when the block ends, so that requests pile up."""
    go, ask_each = threading.Event(), generator.ask_each
    monkeypatch.setattr(generator, "ask_each", lambda requests: go.wait() and ask_each(requests))
    try:
        yield
    finally:
        go.set()
