"""A server under a memory cap, the backends that it calls, and its callers. All are on loopback."""

import http.client
import json
import re
import socket
import subprocess
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

MIB = 1 << 20
MEMORY_CAP = 2048 * MIB
PATIENCE = 300.0

Figures = dict[str, object]


@dataclass
class Answer:
    status: int
    body: bytes
    millis: float

    def json(self) -> Any:
        return json.loads(self.body)


def call(address: str, path: str, method: str = "GET") -> Answer:
    """The status is 0 if no answer came."""
    began = time.monotonic()
    connection = http.client.HTTPConnection(address, timeout=PATIENCE)
    try:
        connection.request(method, path)
        response = connection.getresponse()
        status, body = response.status, response.read()
    except (OSError, http.client.HTTPException):
        status, body = 0, b""
    finally:
        connection.close()
    return Answer(status, body, (time.monotonic() - began) * 1000)


def at_once(count: int, request: Callable[[], Answer]) -> list[Answer]:
    with ThreadPoolExecutor(count) as callers:
        return list(callers.map(lambda _: request(), range(count)))


def statuses(answers: Sequence[Answer]) -> dict[int, int]:
    return dict(sorted(Counter(answer.status for answer in answers).items()))


def expect(holds: bool, what: object) -> None:
    if not holds:
        raise AssertionError(what)


def wait_until(condition: Callable[[], bool], what: str) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        expect(time.monotonic() < deadline, f"gave up waiting until {what}")
        time.sleep(0.005)


def free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"127.0.0.1:{listener.getsockname()[1]}"


@contextmanager
def repeating(request: Callable[[], Answer]) -> Iterator[list[Answer]]:
    """Sends one request after another while the block runs, and collects the answers."""
    answers: list[Answer] = []
    done = threading.Event()

    def repeat() -> None:
        answers.append(request())
        while not done.wait(0.01):
            answers.append(request())

    thread = threading.Thread(target=repeat)
    thread.start()
    try:
        yield answers
    finally:
        done.set()
        thread.join()


@dataclass
class Site:
    """What outlasts a server: its folder of flows, its store and its backends."""

    stepweave: Path
    folder: Path
    env: dict[str, str]

    def write(self, **flows: str) -> None:
        for name, text in flows.items():
            (self.folder / f"{name}.yaml").write_text(text)

    @contextmanager
    def serve(self, *flags: str, descriptors: int = 16384, reads_log: bool = True) -> Iterator["Server"]:
        """Ends with `kill -9`."""
        address, admin = free_address(), free_address()
        limits = ["prlimit", f"--as={MEMORY_CAP}", f"--nofile={descriptors}", "--core=0"]
        command = [*limits, str(self.stepweave), "serve", ".", "--listen", address, "--admin", admin, *flags]
        with (self.folder / "log").open("a") as log:
            began = time.monotonic()
            stderr = log if reads_log else subprocess.PIPE
            with subprocess.Popen(command, cwd=self.folder, env=self.env, stderr=stderr) as process:
                try:
                    server = Server(process, address, admin)
                    wait_until(lambda: not server.is_alive() or server.is_ready(), "the server is ready")
                    server.ready_millis = (time.monotonic() - began) * 1000
                    yield server
                finally:
                    process.kill()

    def log(self) -> str:
        return (self.folder / "log").read_text()


@dataclass
class Server:
    process: "subprocess.Popen[bytes]"
    address: str
    admin: str
    ready_millis: float = 0

    def is_alive(self) -> bool:
        return self.process.poll() is None

    def is_ready(self) -> bool:
        return call(self.admin, "/readyz").status == 200

    def run(self, flow: str, query: str = "") -> Answer:
        return call(self.address, f"/flows/{flow}?{query}", "POST")

    def stored(self, query: str) -> list[Any]:
        return list(call(self.admin, f"/api/stored?{query}").json()["runs"])

    def metric(self, name: str) -> float:
        lines = call(self.admin, "/metrics").body.decode().splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(name))

    def peak_mib(self) -> int:
        expect(self.is_alive(), f"the server has died with {self.process.returncode}")
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) // 1024


def rows(mib: int) -> str:
    """A JSON list of about that size, with rows of 130 bytes."""
    row = '{"id":%d,"state":"open","price":19.90,"tags":["a","b"],"note":"' + "n" * 60 + '"}'
    return "[" + ",".join(row % number for number in range(mib * MIB // len(row % 999999 + ","))) + "]"


@contextmanager
def backends(stepweave: Path) -> Iterator[dict[str, str]]:
    """Starts nginx, the demo shop and a port that never answers, and gives their URLs as variables."""
    address = free_address()
    with tempfile.TemporaryDirectory() as name, socket.create_server(("127.0.0.1", 0)) as silent:
        folder = Path(name)
        for mib in (5, 20, 60):
            (folder / f"{mib}.json").write_text(rows(mib))
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        (folder / "nginx.conf").write_text(f"""
            daemon off; master_process off; pid nginx.pid; events {{ worker_connections 4096; }}
            http {{
                {" ".join(f"{kind}_temp_path .;" for kind in kinds)}
                access_log off; sendfile on; keepalive_requests 1000000000; default_type application/json;
                server {{
                    listen {address} backlog=4096; root .;
                    location /tiny {{ return 200 '{{"ok":true}}'; }}
                    location /missing {{ return 404 '{{}}'; }}
                    location /error {{ error_page 500 /20.json; return 500; }}
                }}
            }}""")
        nginx = ["nginx", "-e", "/dev/null", "-c", "nginx.conf", "-p", name]
        shop = [str(stepweave), "demo", "--shop"]
        with (
            subprocess.Popen(nginx) as files,
            subprocess.Popen(shop, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as slow,
        ):
            try:
                wait_until(lambda: call(address, "/tiny").status == 200, "nginx is up")
                line = next(line for line in slow.stdout or () if "http://" in line)
                yield {
                    "FILES": f"http://{address}",
                    "SHOP": re.findall(r"http://[0-9.:]+", line)[0],
                    "SILENT": f"http://127.0.0.1:{silent.getsockname()[1]}",
                }
            finally:
                files.kill()
                slow.kill()
