"""Requests, readers and writers that must not hold up or harm other requests."""

import time

from harness import Figures, Site, at_once, call, expect, repeating, statuses

LIGHT = "{steps: {a: {get: '${env.SILENT}/', timeout: 100ms, fallback: late}}, output: '${steps.a}'}"


def beside_a_light_flow(site: Site, heavy: str, callers: int) -> Figures:
    """Each caller sends the heavy flow three times, while a timeout of 100 ms and `/healthz` are timed."""
    site.write(heavy=heavy, light=LIGHT)
    with site.serve() as server:
        with (
            repeating(lambda: server.run("light")) as light,
            repeating(lambda: call(server.admin, "/healthz")) as health,
        ):
            answers = [answer for _ in range(3) for answer in at_once(callers, lambda: server.run("heavy"))]
        expect(
            set(statuses(light + health)) == {200} and 0 not in statuses(answers), statuses(light + answers)
        )
        return {
            "answers": statuses(answers),
            "slowest_heavy_ms": round(max(answer.millis for answer in answers)),
            "slowest_light_ms": round(max(answer.millis for answer in light)),
            "slowest_healthz_ms": round(max(answer.millis for answer in health)),
            "peak_mib": server.peak_mib(),
        }


def heavy_filters(site: Site, scale: int) -> Figures:
    """Two requests at once filter 60 MiB, with a deadline of 2 s."""
    heavy = """
deadline: 2s
steps:
  rows: {get: '${env.FILES}/60.json'}
  open: {value: "${size(steps.rows.filter(row, row.state == 'open' && row.note.matches('x$')))}"}
output: ${steps.open}
"""
    return beside_a_light_flow(site, heavy, 2 * scale)


def large_errors(site: Site, scale: int) -> Figures:
    """Two requests at once get error bodies of 20 MiB, which must be masked, with a deadline of 2 s."""
    heavy = """
deadline: 2s
steps:
  a: {get: '${env.FILES}/error', headers: {authorization: 'Bearer ${env.API_TOKEN}'}}
output: {}
"""
    return beside_a_light_flow(site, heavy, 2 * scale)


def unread_log(site: Site, scale: int) -> Figures:
    """Nobody reads standard error, while 10,000 steps degrade."""
    site.write(
        warn="""
steps:
  a: {for_each: '${lists.range(20)}', get: '${env.FILES}/missing', fallback: null}
output: {}
"""
    )
    with site.serve(reads_log=False) as server:
        answers = [server.run("warn") for _ in range(500 * scale)]
        expect(set(statuses(answers)) == {200}, statuses(answers))
        return {
            "answers": statuses(answers),
            "lines_dropped": round(server.metric("stepweave_log_lines_dropped")),
            "peak_mib": server.peak_mib(),
        }


def few_descriptors(site: Site, scale: int) -> Figures:
    """With 1,024 descriptors, 300 callers at once ask for a page of four slow calls."""
    site.write(
        page="""
steps:
  users: {for_each: [1, 2, 3, 4], get: '${env.SHOP}/users/${item}'}
output: {}
"""
    )
    with site.serve(descriptors=1024) as server:
        with repeating(lambda: call(server.admin, "/healthz")) as health:
            answers = at_once(300 * scale, lambda: server.run("page"))
        figures: Figures = {"answers": statuses(answers), "healthz": statuses(health)}
        expect({200} <= set(statuses(answers)) <= {200, 503} and set(statuses(health)) == {200}, figures)
        return figures


def half_written_file(site: Site, scale: int) -> Figures:
    """A file is written in place, with a pause of 2 s before its last step."""
    head = "output: {lock: '${steps.lock}'}\nsequential: true\nsteps:\n  lock: {value: %d}\n"
    tail = "  pay: {return: {lock: '${steps.lock}', pay: true}}\n"
    site.write(order=head % 0 + tail)
    with site.serve() as server:
        with repeating(lambda: server.run("order")) as answers:
            for version in range(1, scale + 1):
                with (site.folder / "order.yaml").open("w") as file:
                    print(head % version, end="", file=file, flush=True)
                    time.sleep(2)
                    file.write(tail)
            while server.run("order").json().get("lock") != scale:
                expect(len(answers) < 10_000, "the whole file is never served")
        unpaid = sum("pay" not in answer.json() for answer in answers)
        expect(unpaid == 0, f"{unpaid} orders had no payment")
        return {"answers": statuses(answers), "without_payment": unpaid}
