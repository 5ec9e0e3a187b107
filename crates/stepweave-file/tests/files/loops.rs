//! `repeat`: its rounds and their undos, and how it tells paging from polling.

mod stored;

use stepweave_file::Limits;

use crate::flow_tests::{checked, passes, passes_with, refuses};
use crate::review::check;
use crate::{loader, result, run, run_with};

#[tokio::test(start_paused = true)]
async fn each_round_is_undone_last_first_with_its_own_result() {
    let flow = "
sequential: true
steps:
  batches:
    post: ${env.URL}/batches/${iteration}
    repeat: {while: '${previous.more}'}
    undo: {delete: '${env.URL}/batches/${iteration}', query: {id: '${result.?id}', after: '${previous.?id}'}}
  finish: {call: finish}
";
    let tests = "
mocks:
  batches: [{reply: {id: a, more: true}}, {reply: {id: b, more: true}}, {reply: {id: c, more: false}}]
  undo batches: {}
  finish: {}
tests:
  nothing fails: {expect: {calls: {batches: 3, undo batches: 0}}}
  a later step fails:
    mocks: {finish: {error: no}}
    expect:
      status: failed
      calls: {undo batches: [{path: '/batches/2?id=c&after=b'}, {path: '/batches/1?id=b&after=a'}, {path: '/batches/0?id=a'}]}
  a round is refused:
    mocks: {batches/1: {status: 409}}
    expect: {error: {step: batches/1, status: 409}, calls: {undo batches: [{path: '/batches/0?id=a'}]}}
  a round is lost:
    mocks: {batches/1: {lost: reset}}
    expect: {status: failed, calls: {undo batches: [{path: '/batches/1?after=a'}, {path: '/batches/0?id=a'}]}}
";
    passes(flow, tests).await;
    passes(&flow.replace("more}'}", "more}', keep: last}"), tests).await;
}

#[tokio::test(start_paused = true)]
async fn a_repeated_flow_has_undos_and_waits_of_its_own() {
    let page = "
input: {cursor: {type: string, optional: true}}
sequential: true
steps:
  read: {get: '${env.URL}/rows', query: {cursor: '${input.cursor}'}}
  write: {post: '${env.URL}/copies', body: '${steps.read.rows}', undo: {delete: '${env.URL}/copies/${result}'}}
  rest: {wait: 1m}
output: {next: '${steps.read.next}'}
";
    let flow = "
steps:
  pages: {flow: page.yaml, with: {cursor: '${previous.?next}'}, repeat: {while: '${previous.next != null}', keep: last}}
output: ${steps.pages}
";
    let tests = "
mocks:
  pages/read: [{reply: {rows: [1], next: b}}, {reply: {rows: [2], next: c}}, {reply: {rows: [3], next: null}}]
  pages/write: [{reply: 10}, {reply: 11}, {reply: 12}]
  undo pages/write: {}
tests:
  all are copied:
    expect: {output: {next: null}, calls: {pages/write: [{body: [1]}, {body: [2]}, {body: [3]}]}, elapsed: 3m}
  an error can be named by its loop:
    mocks: {pages/read: {status: 403}}
    expect: {error: {step: pages}}
  the third cannot be read:
    mocks: {pages/2/read: {status: 403}}
    expect: {error: {step: pages/2/read}, calls: {undo pages/write: [{path: /copies/11}, {path: /copies/10}]}}
";
    passes_with(&[("flow.yaml", flow), ("page.yaml", page)], tests).await;
}

#[tokio::test]
async fn keep_last_has_no_limit_on_rounds_or_on_their_total_size() {
    let flow = "{deadline: 1h, steps: {a: {value: '${iteration}', repeat: {while: '${previous < 2999}', keep: last}}}}";
    let small = || loader().limits(Limits::default().value_size(1000));
    let kept_last = run_with(small(), flow, "{}").await;
    assert_eq!(result(&kept_last), r#"{"a":2999}"#);
    assert!(kept_last.report().steps.len() < 5);

    let keeps_all = flow.replace(", keep: last", "");
    assert!(
        result(&run(&keeps_all, "{}").await).ends_with("set a larger `max` in `repeat`, or `max: unlimited`")
    );
    assert!(result(&run_with(small(), &keeps_all, "{}").await).ends_with("repeat that with `keep: last`"));
    assert!(result(&run(&flow.replace("keep: last", "max: unlimited"), "{}").await).ends_with("2998,2999]}"));
}

#[tokio::test]
async fn iteration_counts_the_rounds_of_each_item() {
    let flow =
        "steps: {a: {for_each: [x, y], value: '${item}${iteration}', repeat: {while: '${iteration < 1}'}}}";
    assert_eq!(result(&run(flow, "{}").await), r#"{"a":[["x0","x1"],["y0","y1"]]}"#);
    refuses(
        "",
        &[
            (&flow.replace("}${iteration}", "}${index + 1}"), "write `iteration` for the round's number"),
            ("steps: {a: {value: '${iteration}'}}", "there is no `iteration` here"),
            ("steps: {a: {value: 1, repeat: {while: false, keep: first}}}", "unknown choice `first`"),
        ],
    );
}

#[tokio::test(start_paused = true)]
async fn a_poll_waits_as_long_as_retry_after_says() {
    let flow = "steps: {job: {get: '${env.URL}', repeat: {while: '${info.job.status == 202}', every: 2s}}}";
    let tests = "
tests:
  the longer pause counts:
    mocks:
      job:
        - {status: 202, headers: {retry-after: 5}}
        - {status: 202, headers: {retry-after: 1}}
        - {status: 202, headers: {date: 'Thu, 01 Jan 2026 00:00:00 GMT', retry-after: 'Thu, 01 Jan 2026 00:00:04 GMT'}}
        - {status: 200, headers: {retry-after: 9}}
    expect: {elapsed: 11s}
  the deadline bounds it:
    mocks: {job: {status: 202, headers: {retry-after: 1e300}}}
    expect: {error: {kind: timeout}, calls: {job: 1}, within: 30s}
";
    passes(flow, tests).await;
    let tests =
        "{mocks: {job: [{status: 202, headers: {retry-after: 1}}, {}]}, tests: {a: {expect: {elapsed: 1s}}}}";
    passes(&flow.replace(", every: 2s", ""), tests).await;
}

#[tokio::test(start_paused = true)]
async fn paging_that_would_never_end_stops_at_once_and_polling_does_not() {
    const NEXT: &str = "while: '${previous.next != null}'";
    let stuck = "[{reply: {next: k, id: 7, more: true, state: running}}]";
    let moving = "[{reply: {next: k, more: true, n: 1}}, {reply: {next: k, more: true, n: 2}}, {reply: {next: null, more: false}}]";
    let cycle = "[{reply: {next: a}}, {reply: {next: b}}, {reply: {next: a}}]";
    let stops = |calls| format!("{{error: {{message: would send the same request}}, calls: {{a: {calls}}}}}");
    let goes_on = || "{error: {message: reached its `max`}, calls: {a: 9}}".to_owned();
    for (cursor, repeat, replies, expect) in [
        ("previous.?next", NEXT, stuck, stops(2)),
        ("previous.?next", &format!("{NEXT}, every: 100ms, keep: last"), stuck, stops(2)),
        ("previous.?next", NEXT, moving, stops(2)),
        ("previous.?next", NEXT, cycle, stops(3)),
        ("previous.?next", "while: '${previous.more}', every: 1s", stuck, stops(2)),
        ("previous.?id", "while: '${previous.more}'", stuck, stops(2)),
        ("previous.?nxet", NEXT, stuck, stops(2)),
        ("1", NEXT, stuck, stops(2)),
        (
            "info.a.headers.x-next",
            "while: '${info.a.headers.x-next != null}'",
            "{headers: {x-next: k}}",
            stops(2),
        ),
        // A cursor that the backend keeps is the same for every page.
        ("previous.?next", "while: '${previous.more}'", moving, "{calls: {a: 3}}".into()),
        ("previous.?next", &format!("{NEXT}, poll: true"), stuck, goes_on()),
        ("previous.?next", NEXT, "{status: 202, reply: {next: k}}", goes_on()),
        ("iteration", NEXT, stuck, goes_on()),
        ("1", "while: '${previous.more}'", stuck, goes_on()),
        ("previous.?id", "while: '${previous.more}', every: 1s", stuck, goes_on()),
        ("previous.?id", "while: \"${previous.state == 'running'}\"", stuck, goes_on()),
    ] {
        let flow = format!(
            "steps: {{a: {{get: '${{env.URL}}', query: {{c: '${{{cursor}}}'}}, repeat: {{{repeat}, max: 9}}}}}}"
        );
        passes(&flow, &format!("# {flow}\n{{mocks: {{a: {replies}}}, tests: {{a: {{expect: {expect}}}}}}}"))
            .await;
    }
}

#[tokio::test]
async fn a_long_cycle_of_cursors_is_found() {
    let flow = "
steps:
  a:
    call: echo
    with: {next: '${previous == null ? 0 : previous.next == 99 ? 50 : previous.next + 1}'}
    repeat: {while: '${previous.next != null}', keep: last}
";
    let error = result(&run(flow, "{}").await);
    assert!(error.contains("round 114 would send the same request as round 64"), "{error}");
}

#[test]
fn check_asks_a_long_sync_for_a_deadline() {
    let flow = "steps: {pages: {flow: page.yaml, repeat: {while: '${previous.more}', keep: last}}}";
    let page = ("page.yaml", "steps: {more: {get: 'http://a.test', timeout: 10s}}");
    assert!(checked(&[("flow.yaml", flow), page]).contains("give the file a `deadline`"));
    assert_eq!(checked(&[("flow.yaml", &format!("deadline: 6h\n{flow}")), page]), "");
    let keyed = |key| {
        format!("steps: {{a: {{POST, for_each: [1], repeat: {{while: false}}, idempotency_key: '{key}'}}}}")
    };
    check(&[
        ("steps: {a: {GET, repeat: {while: true, every: 1s}}}", &["wait-cannot-fit"]),
        (&keyed("${item}"), &["shared-key"]),
        (&keyed("${iteration}"), &["shared-key"]),
        (&keyed("${item}-${iteration}"), &[]),
    ]);
}
