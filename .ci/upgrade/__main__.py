"""Leaves runs in every state with an old stepweave, and finishes them with a new one.

Both need the feature `temporal`, and Temporal's command must be on the PATH.
"""

import argparse
import secrets
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from backend import Backend, start_backend
from cases import CANCELLED_IN_THE_QUEUE, ENDED, QUEUED, RUNNING, STUCK_RUNS, Case, Event
from runs import CLIENTS, IMPATIENT_CLIENT, Client, Run
from servers import PATIENCE_SECONDS, Mismatch, Server, expect, serve, start_temporal, wait_for

STOPS = {"kill": signal.SIGKILL, "stop": signal.SIGTERM}
# The running orders take every slot, so that later ones are queued.
MAX_RUNNING = len(CLIENTS) * sum(case.flow == "order" for case in RUNNING)


class Upgrade:
    """One store's passage from the old release to the new."""

    def __init__(self, name: str, store: str, stop: signal.Signals, folder: Path) -> None:
        self.name = name
        self.store = store
        self.stop = stop
        self.folder = folder
        self.runs: list[Run] = []
        # The first fault of each run. A run that has one is left alone from then on.
        self.faults: dict[str, str] = {}

    def perform(self, old_binary: Path, new_binary: Path) -> None:
        flags = ["--store", self.store, "--max-running", str(MAX_RUNNING), "--grace", "2s"]
        with start_backend() as backend:
            env = {
                "BACKEND": backend.url,
                "BACKEND_TOKEN": secrets.token_hex(16),
                "STEPWEAVE_STORE_KEY": secrets.token_hex(32),
            }
            try:
                with serve(old_binary, flags, env, self.folder / f"{self.name}-old.log") as old:
                    self.leave_runs(old, backend)
                with serve(new_binary, flags, env, self.folder / f"{self.name}-new.log") as new:
                    self.finish_runs(new)
            except (Mismatch, OSError) as fault:
                self.faults["the server"] = str(fault)

    def leave_runs(self, old: Server, backend: Backend) -> None:
        def leave(cases: Sequence[Case], clients: Sequence[Client]) -> None:
            runs = [Run(case, client, backend, old) for case in cases for client in clients]
            self.runs += runs
            self.play(runs, old, lambda case: case.old)

        leave(ENDED + STUCK_RUNS, CLIENTS)
        leave(RUNNING, CLIENTS)
        leave([QUEUED], [IMPATIENT_CLIENT])
        leave([QUEUED, CANCELLED_IN_THE_QUEUE], CLIENTS)
        for run in self.runs:
            if run.case in ENDED:
                run.old_result = run.result(old)
        old.process.send_signal(self.stop)
        exit_code = old.process.wait(PATIENCE_SECONDS)
        expect("the old server's exit code", exit_code, 0 if self.stop == signal.SIGTERM else -self.stop)
        for run in self.runs:
            run.old_call_count = len(run.call_names())

    def finish_runs(self, new: Server) -> None:
        self.each(self.runs, lambda run: run.check_key(new))
        self.play(self.runs, new, lambda case: case.new)
        self.each(self.runs, lambda run: run.check_key(new))
        self.each(self.runs, lambda run: run.check_result(new))
        self.each(self.runs, Run.check_calls)
        self.each(self.runs, Run.check_writes)
        statuses = {(run.id, run.result(new).body["status"]) for run in self.runs}
        wait_for("runs that are listed wrongly", lambda: new.stored().items() ^ statuses, set())

    def play(self, runs: Sequence[Run], server: Server, events: Callable[[Case], Sequence[Event]]) -> None:
        """Takes all runs through their first event, then their second, so that their waits overlap."""

        def play_one(index: int, since: float, run: Run) -> None:
            run.play(events(run.case)[index], server, since)

        for index in range(max(len(events(run.case)) for run in runs)):
            remaining = [run for run in runs if index < len(events(run.case))]
            self.each(remaining, partial(play_one, index, time.monotonic()))

    def each(self, runs: Sequence[Run], action: Callable[[Run], None]) -> None:
        for run in runs:
            try:
                if run.name not in self.faults:
                    action(run)
            except Mismatch as fault:
                self.faults[run.name] = f"{fault}\n    run {run.id} called: {' '.join(run.call_names())}"


def main() -> int:
    parser = argparse.ArgumentParser(prog=".ci/upgrade", description=__doc__)
    parser.add_argument("old_binary", type=Path)
    parser.add_argument("new_binary", type=Path)
    parser.add_argument("--only", choices=["sqlite", "temporal"], help="check one kind of store")
    arguments = parser.parse_args()
    binaries = arguments.old_binary.resolve(strict=True), arguments.new_binary.resolve(strict=True)

    folder = Path(tempfile.mkdtemp(prefix="stepweave-upgrade-"))
    upgrades = []
    with ExitStack() as stack:
        if arguments.only != "temporal":
            for name, stop in STOPS.items():
                upgrades.append(Upgrade(f"sqlite-{name}", str(folder / f"{name}.db"), stop, folder))
        if arguments.only != "sqlite":
            address = stack.enter_context(start_temporal(list(STOPS), folder / "temporal.log"))
            for name, stop in STOPS.items():
                upgrades.append(Upgrade(f"temporal-{name}", f"temporal://{address}/{name}", stop, folder))
        with ThreadPoolExecutor() as threads:
            list(threads.map(lambda upgrade: upgrade.perform(*binaries), upgrades))

    for upgrade in upgrades:
        print(f"{upgrade.name}: {len(upgrade.runs)} runs, {len(upgrade.faults)} faults")
        for name, fault in upgrade.faults.items():
            print(f"  {name}: {fault}")
    if any(upgrade.faults for upgrade in upgrades):
        print(f"The logs and stores are in {folder}")
        return 1
    shutil.rmtree(folder)
    return 0


if __name__ == "__main__":
    sys.exit(main())
