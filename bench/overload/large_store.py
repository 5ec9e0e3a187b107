"""A store with a week of orders."""

import os
import sqlite3
import time
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

from harness import MIB, Figures, Site, call, expect, repeating, statuses

ORDER = """
key: ${input.number}
input: {number: string}
steps:
  pay: {value: paid, commit: true}
output: ${steps.pay}
"""

SIX_DAYS = 6 * 86400


def fill(store: Path, runs: int, now: int) -> None:
    """Copies the store's one run. Ids rise with the runs' numbers, which makes this quick and no search quicker."""
    time_of_run = f"({now - SIX_DAYS} + {SIX_DAYS} * n / {runs}) * 1000000"
    changed = {
        "number": "n + 1",
        "id": f"printf('%08x', n * {0xFFFFFFFF // runs}) || lower(hex(randomblob(12)))",
        "key": "printf('order-%08d', n)",
        "status": "iif(n % 100000 = 7, 'failed', status)",
        "trace": "json_set(trace, '$.request_id', 'request-' || n)",
        "submitted_at": time_of_run,
        "started_at": time_of_run,
        "ended_at": time_of_run,
    }
    with closing(sqlite3.connect(store)) as db:
        db.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -500000")
        columns = [name for (name,) in db.execute("SELECT name FROM pragma_table_info('runs')")]
        db.execute(f"""
            WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {runs})
            INSERT INTO runs SELECT {", ".join(changed.get(name, name) for name in columns)}
            FROM numbers, (SELECT * FROM runs LIMIT 1)""")
        db.executescript("""
            DELETE FROM listing; DELETE FROM run_counts; DELETE FROM request_ids;
            INSERT INTO listing SELECT status, flow, number, submitted_at FROM runs;
            INSERT INTO run_counts
                SELECT status, flow, number >> 14, definition, count(*), min(submitted_at), max(submitted_at)
                FROM runs GROUP BY 1, 2, 3, 4;
            INSERT INTO request_ids SELECT run >> 14, request_id, run, 0 FROM own_request_ids""")
        db.commit()
        db.execute("PRAGMA journal_mode = WAL")


def evict_from_cache(file: Path) -> None:
    with file.open("rb") as opened:
        os.fsync(opened.fileno())
        os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def large_store(site: Site, scale: int) -> Figures:
    """A million ended runs: a cold start, each kind of search, and orders while whole pages are listed."""
    site.write(order=ORDER)
    store, runs, now = site.folder / "stepweave.db", 1_000_000 * scale, int(time.time())
    with site.serve() as server:
        expect(server.run("order", "number=first").status == 200, "the first order succeeds")
    fill(store, runs, now)
    evict_from_cache(store)

    early = runs // 7
    day = datetime.fromtimestamp(now - SIX_DAYS + 86400, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    searches = {
        f"key=order-{early:08}": 1,
        f"request_id=request-{early}": 1,
        f"id={early * (0xFFFFFFFF // runs):08x}": 1,
        f"q=request-{early * 2}": 1,
        "flow=order&status=failed&limit=1000": runs // 100_000,
        f"flow=order&until={day}": 50,
        "": 50,
    }
    with site.serve() as server:
        found = {query: call(server.admin, f"/api/stored?{query}") for query in searches}
        for query, answer in found.items():
            expect(answer.status == 200 and len(answer.json()["runs"]) == searches[query], (query, answer))
        with repeating(lambda: call(server.admin, "/api/stored?limit=1000")) as pages:
            orders = [server.run("order", f"number={number}") for number in range(300)]
        expect(set(statuses(orders + pages)) == {200}, statuses(orders + pages))
        return {
            "store_mib": store.stat().st_size // MIB,
            "ready_ms": round(server.ready_millis),
            "search_ms": [round(answer.millis) for answer in found.values()],
            "slowest_order_while_listing_ms": round(max(order.millis for order in orders)),
            "peak_mib": server.peak_mib(),
        }
