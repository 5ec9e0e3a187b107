"""Overloads `stepweave serve` under a cap of 2 GiB, and checks that it holds. Run it through `bench/load`."""

import argparse
import json
import os
import resource
import sys
import tempfile
from pathlib import Path

import large_store
import memory
import neighbours
from harness import Site, backends

SCENARIOS = {
    scenario.__name__: scenario
    for scenario in (
        memory.large_replies,
        memory.stored_fan_out,
        memory.tiny_replies,
        memory.fatal_run,
        neighbours.heavy_filters,
        neighbours.large_errors,
        neighbours.unread_log,
        neighbours.few_descriptors,
        neighbours.half_written_file,
        large_store.large_store,
    )
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stepweave", type=Path, help="a release build of the command")
    parser.add_argument("--only", nargs="+", choices=SCENARIOS, default=list(SCENARIOS))
    parser.add_argument("--scales", nargs="+", type=int, choices=range(1, 11), default=[1, 10])
    options = parser.parse_args()
    stepweave = options.stepweave.resolve()
    resource.setrlimit(resource.RLIMIT_NOFILE, (16384, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))

    failures = 0
    with backends(stepweave) as urls:
        env = {"PATH": os.environ["PATH"], "API_TOKEN": "tk-93c1d7e4a05b", **urls}
        for name in options.only:
            for scale in options.scales:
                # The system's own temporary folder may be in memory.
                with tempfile.TemporaryDirectory(dir=stepweave.parent) as folder:
                    site = Site(stepweave, Path(folder), env)
                    try:
                        result = json.dumps(SCENARIOS[name](site, scale))
                    except (AssertionError, ValueError) as error:
                        failures += 1
                        result = f"FAILED: {error!s:.1000}\n{site.log()[-1000:]}"
                print(f"{name:<18} x{scale:<3} {result}", flush=True)
    return min(failures, 1)


sys.exit(main())
