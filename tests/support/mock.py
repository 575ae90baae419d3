"""A stand-in on loopback for a provider or a server, which notes what it is sent."""

import json
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace


@dataclass
class Failure:
    status: int
    message: str = "Something went wrong."
    headers: dict = field(default_factory=dict)


HANG, HANG_UP = object(), object()


@contextmanager
def listening(answer):
    """`mock.answer(request)` gives a JSON body, a `Failure`, `HANG` or `HANG_UP`. Those in `mock.first` go first."""
    mock, over = SimpleNamespace(answer=answer, first=[], requests=[]), threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers.get("content-length", 0))) or "null")
            mock.requests.append(request := SimpleNamespace(path=self.path, body=body, headers=self.headers))
            try:
                reply = mock.first.pop(0)
            except IndexError:
                reply = mock.answer(request)
            if reply is HANG:
                over.wait()
            elif isinstance(reply, Failure):
                self.send(reply.status, {"error": {"message": reply.message}}, reply.headers)
            elif reply is not HANG_UP:
                self.send(200, reply, {})

        do_GET = do_POST

        def send(self, status, body, headers):
            content = json.dumps(body).encode()
            self.send_response(status)
            for name, value in {"content-type": "application/json", "content-length": len(content), **headers}.items():
                self.send_header(name, str(value))
            with suppress(ConnectionError):
                self.end_headers()
                self.wfile.write(content)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        mock.address = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield mock
        finally:
            over.set()
            server.shutdown()
