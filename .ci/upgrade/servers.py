"""Starts stepweave and Temporal's development server on loopback, and calls them."""

import http.client
import json
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

PATIENCE_SECONDS = 60


class Mismatch(Exception):
    """What happened is not what was expected."""


def expect(what: str, found: object, wanted: object) -> None:
    if found != wanted:
        raise Mismatch(f"{what}: found {found!r}, wanted {wanted!r}")


def wait_for(what: str, read: Callable[[], object], wanted: object, since: float | None = None) -> None:
    """Waits that share `since` share one time limit."""
    deadline = (since or time.monotonic()) + PATIENCE_SECONDS
    while (found := read()) != wanted and time.monotonic() < deadline:
        time.sleep(0.1)
    expect(what, found, wanted)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@dataclass(frozen=True)
class Answer:
    status: int
    location: str | None
    body: Any


def ask(
    port: int, method: str, path: str, body: object = None, headers: Mapping[str, str] | None = None
) -> Answer:
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE_SECONDS)) as connection:
        connection.request(method, path, None if body is None else json.dumps(body), headers or {})
        response = connection.getresponse()
        text = response.read()
        is_json = "json" in response.getheader("content-type", "")
        return Answer(response.status, response.getheader("location"), json.loads(text) if is_json else text)


@contextmanager
def unanswered_post(port: int, path: str, body: object) -> Iterator[None]:
    """Sends a request, and disconnects when the block ends."""
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE_SECONDS)) as connection:
        connection.request("POST", path, json.dumps(body))
        yield


@dataclass(frozen=True)
class Server:
    process: "subprocess.Popen[bytes]"
    port: int
    admin_port: int

    def is_ready(self) -> bool:
        expect("the server's exit code", self.process.poll(), None)
        try:
            return ask(self.admin_port, "GET", "/readyz").status == 200
        except ConnectionError:
            return False

    def stored(self, query: str = "") -> dict[str, str]:
        """The status of each run that is listed, by its id."""
        answer = ask(self.admin_port, "GET", f"/api/stored?limit=500{query}")
        expect("the status of the list", answer.status, 200)
        return {run["id"]: run["status"] for run in answer.body["runs"]}


@contextmanager
def serve(binary: Path, flags: Sequence[str], env: Mapping[str, str], log: Path) -> Iterator[Server]:
    port, admin_port = free_port(), free_port()
    addresses = ["--listen", f"127.0.0.1:{port}", "--admin", f"127.0.0.1:{admin_port}"]
    command = [str(binary), "serve", str(Path(__file__).with_name("flows")), *addresses, *flags]
    with log.open("w") as file, subprocess.Popen(command, env=env, stderr=file) as process:
        try:
            server = Server(process, port, admin_port)
            wait_for("the server is ready", server.is_ready, True)
            yield server
        finally:
            process.kill()


@contextmanager
def start_temporal(namespaces: Sequence[str], log: Path) -> Iterator[str]:
    """Gives its address."""
    port = free_port()
    address = f"127.0.0.1:{port}"
    command = ["temporal", "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", str(port)]
    command += [f"--namespace={name}" for name in namespaces]
    describe = ["temporal", "operator", "namespace", "describe", "--address", address, "-n", namespaces[-1]]
    with log.open("w") as file, subprocess.Popen(command, stdout=file, stderr=file) as process:
        try:
            wait_for("Temporal is up", lambda: subprocess.call(describe, stdout=file, stderr=file), 0)
            yield address
        finally:
            process.kill()
