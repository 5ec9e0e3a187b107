"""Work that needs more memory than there is. The budget is the default: a third of this kind of cap."""

import time

from harness import (
    MEMORY_CAP,
    MIB,
    Figures,
    Server,
    Site,
    at_once,
    call,
    expect,
    repeating,
    statuses,
    wait_until,
)

LIGHT = "{steps: {a: {get: '${env.FILES}/tiny'}}, output: '${steps.a}'}"

STORED_FAN_OUT = """
background: true
deadline: 5m
input: {items: integer}
steps:
  pages: {for_each: '${lists.range(input.items)}', get: '${env.FILES}/5.json'}
output: ${size(steps.pages)}
"""


def checked_peak(server: Server, idle: int) -> int:
    peak = server.peak_mib()
    expect(peak <= 1.5 * MEMORY_CAP / 3 / MIB + idle, f"the peak is {peak} MiB")
    return peak


def large_replies(site: Site, scale: int) -> Figures:
    """100 requests at once, each with a reply of 60 MiB, beside a light flow."""
    large = "{deadline: 10s, steps: {a: {get: '${env.FILES}/60.json'}}, output: '${steps.a[7].id}'}"
    site.write(large=large, light=LIGHT)
    with site.serve() as server:
        idle = server.peak_mib()
        with repeating(lambda: server.run("light")) as light:
            answers = at_once(100 * scale, lambda: server.run("large"))
        figures = {
            "answers": statuses(answers),
            "light": statuses(light),
            "peak_mib": checked_peak(server, idle),
        }
        expect(all(answer.body.strip() == b"7" for answer in answers if answer.status == 200), figures)
        expect({200} <= set(statuses(answers)) <= {200, 503, 504} and set(statuses(light)) == {200}, figures)
        return figures


def stored_fan_out(site: Site, scale: int) -> Figures:
    """A stored fan-out over 1,000 replies of 5 MiB."""
    site.write(pages=STORED_FAN_OUT)
    with site.serve() as server:
        idle, began = server.peak_mib(), time.monotonic()
        expect(server.run("pages", f"items={1000 * scale}").status == 202, "the run is accepted")
        wait_until(lambda: bool(server.stored("")[0]["ended_at"]), "the run ends")
        [run] = server.stored("")
        expect(run["status"] == "failed" and "--max-memory" in run["error"]["message"], run)
        expect(run["id"] in site.log(), "the log names the run")
        return {"failed_after_s": round(time.monotonic() - began, 1), "peak_mib": checked_peak(server, idle)}


def tiny_replies(site: Site, scale: int) -> Figures:
    """A fan-out over 100,000 tiny replies."""
    site.write(
        items="""
deadline: 5m
input: {items: integer}
steps:
  items: {for_each: '${lists.range(input.items)}', get: '${env.FILES}/tiny/${item}'}
output: ${size(steps.items)}
"""
    )
    with site.serve() as server:
        idle, items = server.peak_mib(), 100_000 * scale
        answer = server.run("items", f"items={items}")
        is_refused = scale > 1 and b"--max-memory" in answer.body + site.log().encode()
        expect(answer.body.strip() == str(items).encode() or is_refused, answer)
        return {
            "answer": answer.status,
            "seconds": round(answer.millis / 1000, 1),
            "peak_mib": checked_peak(server, idle),
        }


def fatal_run(site: Site, scale: int) -> Figures:
    """A run that kills the process, whose budget is set above its cap, beside 20 runs with a slow step."""
    site.write(
        fatal="""
background: true
deadline: 5m
steps:
  huge: {value: "${lists.range(100).map(n, lists.range(1000000))}"}
output: {}
""",
        neighbour="""
background: true
steps:
  slow: {get: '${env.SILENT}/', timeout: 3s, fallback: null}
output: {}
""",
    )
    flags = ("--max-memory", "64GiB", "--max-value-size", "64GiB", "--max-expression-work", "100000000000")
    neighbours, deaths = 20 * scale, 0
    with site.serve(*flags) as server:
        expect(
            statuses(at_once(neighbours, lambda: server.run("neighbour"))) == {202: neighbours}, "accepted"
        )
        server.run("fatal")
        wait_until(lambda: not server.is_alive(), "the server dies")
    while True:
        deaths += 1
        expect(deaths < 20, "the run is never set aside")
        with site.serve(*flags) as server:
            wait_until(lambda: not server.is_alive() or all_have_ended(server), "the runs end")
            if server.is_alive():
                [fatal] = server.stored("flow=fatal")
                expect(fatal["status"] == "stuck" and fatal["id"] in site.log(), fatal)
                ended = server.stored("flow=neighbour&limit=1000")
                others = [(run["status"], run["error"]) for run in ended if run["status"] != "degraded"]
                finished = len(ended) - len(others)
                expect(finished == neighbours, f"{finished} neighbours finished, and not {others}")
                return {"deaths": deaths, "neighbours_finished": finished}


def all_have_ended(server: Server) -> bool:
    time.sleep(0.1)
    answer = call(server.admin, "/api/stored?limit=1000")
    return answer.status == 200 and all(run["ended_at"] for run in answer.json()["runs"])
