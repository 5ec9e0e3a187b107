"""The backend that the flows call. It answers `/RUN/NAME` by a script, and records each call."""

import json
import threading
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

# A script gives these statuses. The others are 200.
HANG = 0  # The call is applied, and never answered.
REFUSE = 422  # It is not applied.
PAUSE = 429  # It is not applied, and the caller is told to wait for longer than the check takes.
BREAK = 500  # It is applied, but the caller cannot know that.

Script = Mapping[str, Sequence[int]]


@dataclass(frozen=True)
class Request:
    """All that must be the same when a call is sent again."""

    name: str
    key: str | None
    undoes_key: str | None
    body: bytes
    user: str | None
    authorization: str | None


@dataclass(frozen=True)
class Call:
    request: Request
    status: int

    def is_applied_write(self) -> bool:
        return self.request.key is not None and self.status not in (REFUSE, PAUSE)


class Backend(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.scripts: dict[str, Script] = {}
        self.closing = threading.Event()
        self._lock = threading.Lock()
        self._calls: defaultdict[str, list[Call]] = defaultdict(list)

    def calls(self, run: str) -> list[Call]:
        with self._lock:
            return list(self._calls[run])

    def record(self, run: str, request: Request) -> int:
        """Returns the status to answer with."""
        with self._lock:
            earlier = sum(call.request.name == request.name for call in self._calls[run])
            statuses = self.scripts[run].get(request.name, ())
            status = statuses[earlier] if earlier < len(statuses) else 200
            self._calls[run].append(Call(request, status))
            return status


class Handler(BaseHTTPRequestHandler):
    server: Backend

    def answer(self) -> None:
        url = urlsplit(self.path)
        _, run, name = url.path.split("/")
        request = Request(
            name=name,
            key=self.headers["idempotency-key"],
            undoes_key=next(iter(parse_qs(url.query).get("of", ())), None),
            body=self.rfile.read(int(self.headers["content-length"] or 0)),
            user=self.headers["x-user"],
            authorization=self.headers["authorization"],
        )
        status = self.server.record(run, request)
        if status == HANG:
            self.server.closing.wait()
            return
        body = json.dumps({"id": name}).encode()
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        if status == PAUSE:
            self.send_header("retry-after", "240")
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST = do_PUT = do_DELETE = answer

    def log_message(self, format: str, *args: object) -> None:
        """Silences the access log."""


@contextmanager
def start_backend() -> Iterator[Backend]:
    with Backend() as backend:
        threading.Thread(target=backend.serve_forever).start()
        try:
            yield backend
        finally:
            backend.closing.set()
            backend.shutdown()
