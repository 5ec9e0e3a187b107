//! Steps that wait for a time or a signal.

use stepweave_file::Limits;
use stepweave_file::unstable::tooling::review;

use crate::flow_tests::{checked, passes, passes_with, problems, refuses};
use crate::review::check;

#[tokio::test(start_paused = true)]
async fn a_timer_is_not_bounded_by_the_deadline_which_then_begins_afresh() {
    let flow = "
deadline: 10s
sequential: true
steps:
  before: {call: work}
  pause: {wait: 15m}
  after: {call: work}
output: ${[steps.pause, info.pause.outcome]}
";
    let tests = "
mocks: {before: {delay: 9s}, after: {delay: 9s}}
tests:
  both stretches fit: {expect: {output: [null, succeeded], elapsed: 15m 18s}}
  the second does not:
    mocks: {after: {delay: 11s}}
    expect: {error: {step: after, kind: timeout}, elapsed: 15m 19s}
";
    passes(flow, tests).await;
}

#[tokio::test(start_paused = true)]
async fn a_time_can_be_computed_and_one_that_has_passed_is_no_wait() {
    let flow = "
input: {until: {type: string, optional: true}, length: {type: string, default: 0s}}
sequential: true
steps:
  until: {when: '${has(input.until)}', wait: {until: '${input.until}'}}
  length: {wait: '${input.length}'}
output: ${run.started_at}
";
    let tests = "
tests:
  from the default start:
    input: {until: '2026-01-02T09:00:00+01:00'}
    expect: {elapsed: 1d 8h, output: '2026-01-01T00:00:00.000Z'}
  from another start:
    started_at: 2030-05-01T12:00:00Z
    input: {until: '2030-05-01T12:30:00Z', length: 90s}
    expect: {elapsed: 31m 30s}
  in the past: {input: {until: '1960-01-01T00:00:00Z', length: -5m}, expect: {elapsed: 0s}}
  with no zone: {input: {until: '2026-01-02 09:00:00'}, expect: {elapsed: 1d 9h}}
  with no year: {input: {until: 01/02}, expect: {error: {step: until, message: a date and a time}}}
  with no unit: {input: {length: '15'}, expect: {error: {step: length, message: with its unit}}}
";
    passes(flow, tests).await;
    let flow = r#"
sequential: true
steps:
  a: {wait: {until: "${timestamp(run.started_at) + duration('36h')}"}}
  b: {wait: "${duration('1.5s')}"}
  c: {wait: {until: 2026-01-03T00:00:00Z}}
"#;
    passes(flow, "tests: {a: {expect: {elapsed: 2d}}}").await;
}

#[tokio::test(start_paused = true)]
async fn a_signal_is_the_value_of_its_wait_and_a_timeout_fails_or_falls_back() {
    let flow = "
sequential: true
steps:
  lock: {call: lock, undo: {call: unlock}}
  paid: {wait: {signal: paid}, timeout: 30m}
  note: {wait: {signal: note}, timeout: 1h, fallback: none}
output: ${[steps.paid.amount, steps.note]}
";
    let tests = "
mocks: {lock: {delay: 1s}, undo lock: {}}
signals: {paid: {at: 10m, value: {amount: 19.90}}, note: {value: early}}
tests:
  one comes early and is kept: {expect: {status: succeeded, output: [19.90, early], elapsed: 10m}}
  one falls back:
    signals: {note: null}
    expect: {status: degraded, output: [19.90, none], elapsed: 70m}
  one comes at the last moment:
    signals: {paid: {at: 30m 1s, value: {amount: 1}}}
    expect: {output: [1, early]}
  one comes too late:
    signals: {paid: {at: 31m}}
    expect: {error: {step: paid, kind: timeout}, calls: {undo lock: 1}, elapsed: 30m 1s}
";
    passes(flow, tests).await;
}

#[tokio::test(start_paused = true)]
async fn each_item_waits_for_its_own_signal_also_in_a_nested_flow() {
    let inner = "
input: {who: string}
steps: {vote: {wait: {signal: 'vote-${input.who}'}, timeout: 1d, fallback: absent}}
output: ${steps.vote}
";
    let flow = "
steps:
  votes: {for_each: [ann, bob], flow: inner.yaml, with: {who: '${item}'}}
  parts: {for_each: [1, 2.0], wait: {signal: 'part-${item}'}, timeout: 2d}
";
    let tests = "
tests:
  a:
    signals: {vote-bob: {at: 1h, value: aye}, part-2: {value: b}, part-1: {at: 2h, value: a}}
    expect: {output: {votes: [absent, aye], parts: [a, b]}, elapsed: 1d}
";
    passes_with(&[("flow.yaml", flow), ("inner.yaml", inner)], tests).await;
}

#[tokio::test(start_paused = true)]
async fn items_that_wait_do_not_hold_each_other_up() {
    let inner = ("inner.yaml", "{input: {time: string}, steps: {a: {wait: '${input.time}'}}}");
    for (step, elapsed) in [
        ("wait: 1h", "1h"),
        ("wait: 1h, concurrency: 50", "2h"),
        ("flow: inner.yaml, with: {time: 1h}", "1h"),
    ] {
        let flow = format!("steps: {{each: {{for_each: '${{range(100)}}', {step}}}}}");
        passes_with(
            &[("flow.yaml", &flow), inner],
            &format!("tests: {{a: {{expect: {{elapsed: {elapsed}}}}}}}"),
        )
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_run_that_expires_is_undone_whatever_fallback_its_wait_has() {
    let flow = "
expires: 2d
sequential: true
steps:
  lock: {call: lock, undo: {call: unlock}}
  decision: {wait: {signal: decision}, timeout: 3d, optional: true}
";
    let tests = "
mocks: {lock: {}, undo lock: {}}
tests: {a: {expect: {status: failed, error: {kind: timeout}, calls: {undo lock: 1}, elapsed: 2d}}}
";
    passes(flow, tests).await;
}

#[tokio::test(start_paused = true)]
async fn a_test_that_cannot_mean_what_it_says_is_refused() {
    let flow = [("flow.yaml", "steps: {decision: {wait: {signal: decision}, timeout: 3d}}")];
    for (test, cause) in [
        ("signals: {decison: {}}", "did you mean `decision`?"),
        ("signals: {decision: {approved: true}}", "unknown key `approved`"),
        ("signals: {decision: {at: 2}}", "needs a unit"),
        ("mocks: {decision: {reply: 1}}", "send its signal under `signals`"),
        ("mocks: {remind decision: {}}", "`decision` has no `remind`"),
        ("started_at: today", "a date and a time"),
        ("started_at: 1013-03-01T02:00:00Z", "from 1970 to 9999"),
    ] {
        let found = problems(&flow, &format!("tests: {{a: {{{test}, expect: {{status: failed}}}}}}")).await;
        assert!(found.contains(cause), "{test}: {found}");
    }
}

#[test]
fn a_wait_that_cannot_work_is_refused() {
    let whole = "`inner.yaml` has a `wait`, which cannot be honoured here";
    refuses(
        "steps: {a: {wait: {signal: go}, timeout: 1d}}",
        &[
            ("steps: {a: {wait: {signal: go}}}", "so it needs a `timeout`"),
            ("steps: {a: {wait: {signal: go, timeout: 1d}}}", "it goes beside `wait`"),
            ("steps: {a: {sleep: 1s}}", "did you mean `wait`?"),
            ("steps: {a: {wait: 15}}", "needs a unit"),
            ("steps: {a: {wait: decision}}", "write `wait: {signal: decision}`"),
            ("steps: {a: {wait: 2026-01-01T00:00:00Z}}", "write `wait: {until: "),
            ("steps: {a: {wait: }}", "`wait` must be a time"),
            ("steps: {a: {wait: {}}}", "needs a time, an `until` or a `signal`"),
            ("steps: {a: {wait: {until: 01/02/2026}}}", "a date and a time"),
            ("steps: {a: {wait: {until: '${1}', signal: go}}}", "has both"),
            ("steps: {a: {wait: {signal: ''}, timeout: 1d}}", "1 to 200 bytes"),
            ("steps: {a: {wait: 1s, retry: 3}}", "`retry` does not go with `wait`"),
            ("steps: {a: {wait: 1s, commit: true}}", "`commit` does not go with `wait`"),
            ("steps: {a: {value: 1, undo: {wait: 1s}}}", "an undo cannot wait"),
            ("{steps: {a: {value: 1}}, on_failure: {b: {wait: 1s}}}", "an on_failure step cannot wait"),
            ("steps: {a: {value: 1, remind: {every: 1d, call: echo}}}", "`remind` applies only with `wait`"),
            ("steps: {a: {wait: 2d, remind: {call: echo}}}", "`remind` needs an `every`"),
            ("steps: {a: {wait: 2d, remind: {every: 1d}}}", "`remind` has no action"),
            ("steps: {a: {wait: 2d, remind: {every: 1d, wait: 1s}}}", "a reminder cannot wait"),
            ("steps: {a: {wait: 2d, remind: {every: 1d, call: echo, undo: {}}}}", "unknown key `undo`"),
            ("steps: {a: {wait: 2d, remind: {every: 1d, flow: inner.yaml}}}", whole),
            ("steps: {a: {flow: inner.yaml, retry: 2}}", whole),
            ("steps: {a: {flow: inner.yaml, commit: true}}", whole),
            ("steps: {a: {value: 1, undo: {flow: inner.yaml}}}", whole),
            ("{steps: {a: {value: 1}}, on_failure: {b: {flow: inner.yaml}}}", whole),
            (
                "steps: {a: {for_each: [1], wait: {signal: go}, timeout: 1d}}",
                "every item of `a` waits for `go`",
            ),
            ("steps: {a: {for_each: [1], wait: {signal: '${run.id}'}, timeout: 1d}}", "every item of `a`"),
            ("steps: {a: {for_each: [1], flow: inner.yaml}}", "every item of `a` waits for `go`"),
            ("steps: {a: {repeat: {while: true}, flow: inner.yaml}}", "every round of `a` waits for `go`"),
        ],
    );
}

#[test]
fn check_knows_that_the_deadline_does_not_bound_a_wait() {
    let flow = |middle: &str| {
        format!("{{deadline: 1s, sequential: true, steps: {{a: {{GET}}, w: {{{middle}}}, b: {{GET}}}}}}")
    };
    let cannot_fit = &["wait-cannot-fit"][..];
    check(&[
        (&flow("wait: 1h"), &[]),
        (&flow("wait: {signal: go}, timeout: 3d"), &[]),
        (&flow("wait: 1h, when: '${steps.a}'"), &["over-deadline"]),
        (&flow("wait: 1h, timeout: 1m"), cannot_fit),
        (&flow("wait: 1h, remind: {every: 1h, GET}"), cannot_fit),
        (&flow("wait: 1h, remind: {every: 1m, POST, idempotency_key: same}"), &["shared-key"]),
        (&flow("wait: 1h, remind: {every: 1m, POST, idempotency_key: 'r${iteration}'}"), &[]),
        ("{expires: 1d, steps: {w: {wait: {signal: go}, timeout: 3d, optional: true}}}", cannot_fit),
        ("steps: {w: {wait: 1s}, a: {POST, after: w}}", &["unrepeatable-write"]),
        ("steps: {a: {GET, fallback: {wait: 5m}}}", &["literal-action"]),
        ("steps: {a: {GET, fallback: {wait: 5}}}", &[]),
    ]);
    let inner = ("inner.yaml", "steps: {w: {wait: {signal: go}, timeout: 3d}}");
    assert_eq!(checked(&[("flow.yaml", "steps: {a: {flow: inner.yaml, timeout: 4d}}"), inner]), "");
    let found = checked(&[("flow.yaml", "steps: {a: {flow: inner.yaml, timeout: 10s}}"), inner]);
    assert!(found.contains("`a` can wait for 3days, but its timeout is 10s"), "{found}");
}

#[test]
fn check_warns_of_a_credential_that_is_used_after_a_wait() {
    let flow =
        |steps: &str| format!("{{forward_headers: [authorization], sequential: true, steps: {{{steps}}}}}");
    let stale = &["stale-credential"][..];
    let token = "GET, forward_headers: [], headers: {authorization: 'Bearer ${steps.login.token}'}";
    let login = "login: {GET, forward_headers: []}";
    check(&[
        (&flow("w: {wait: 1h}, a: {GET}"), stale),
        (&flow("a: {GET}, w: {wait: 1h}"), &[]),
        (&flow("w: {wait: 2s}, a: {GET}"), &[]),
        (&flow("w: {wait: 1h}, a: {GET, forward_headers: [accept-language]}"), &[]),
        (&flow("w: {wait: 1h}, a: {GET, headers: {authorization: '${env.TOKEN}'}}"), &[]),
        (&flow("w: {wait: 1h, remind: {every: 1m, GET}}"), stale),
        (&flow("a: {POST, retry: 2, undo: {delete: 'http://a.test'}}, w: {wait: 1h}"), stale),
        (
            &flow("w: {wait: 1h}, a: {GET, forward_headers: [], query: {t: '${request.headers.cookie}'}}"),
            stale,
        ),
        (&flow(&format!("{login}, w: {{wait: 1h}}, a: {{{token}}}")), stale),
        (&flow(&format!("w: {{wait: 1h}}, {login}, a: {{{token}}}")), &[]),
    ]);
    let found = checked(&[
        ("flow.yaml", "{sequential: true, steps: {w: {wait: 1h}, a: {flow: inner.yaml}}}"),
        ("inner.yaml", "{forward_headers: [authorization], steps: {a: {get: 'http://a.test', timeout: 1s}}}"),
    ]);
    assert!(
        found.contains("`a` sends the caller's `authorization`, which may expire while `w` waits"),
        "{found}"
    );
}

#[test]
fn an_outline_shows_what_a_flow_waits_for() {
    let flow = "
expires: 7d
steps:
  decision: {wait: {signal: decision}, timeout: 3d, remind: {every: 1d, max: 2, call: nudge}}
  tell: {signal: {flow: order, key: '${steps.decision.order}', name: decided}}
";
    let folder = crate::folder(&[("flow.yaml", flow)]);
    let outline = review(&[folder.path().join("flow.yaml")], &Limits::default()).outlines.remove(0);
    assert_eq!(outline.heading(), "flow: deadline 30s, longest path 0s between waits, expires after 7days");
    assert_eq!(outline.policy_table()[1][3], "wait for decision, 3days, remind every 1day up to 2 times");
    let chart = outline.mermaid();
    assert!(
        chart.contains("wait for decision, 3days, remind") && chart.contains("signal decided to order"),
        "{chart}"
    );
}

#[test]
fn a_nested_signal_whose_name_cannot_differ_between_rounds_or_items_is_refused() {
    let inner =
        "{input: {who: string, n: integer}, steps: {w: {wait: {signal: 'ok-${input.who}'}, timeout: 1d}}}";
    let middle = "{input: {id: string}, steps: {m: {flow: inner.yaml, with: {who: '${input.id}', n: 1}}}}";
    for (step, is_refused) in [
        ("repeat: {while: true}, flow: inner.yaml, with: {who: '${run.id}', n: '${iteration}'}", true),
        ("repeat: {while: true}, flow: inner.yaml, with: {who: 'r${iteration}', n: 1}", false),
        ("for_each: [a], flow: middle.yaml, with: {id: ann}", true),
        ("for_each: [a], flow: middle.yaml, with: {id: '${item}'}", false),
    ] {
        let flow = format!("steps: {{a: {{{step}}}}}");
        let found = checked(&[("flow.yaml", &flow), ("middle.yaml", middle), ("inner.yaml", inner)]);
        assert_eq!(found.contains("waits for `ok-…`, so one signal"), is_refused, "{step}: {found}");
    }
}

#[tokio::test(start_paused = true)]
async fn reminders_stop_at_their_max_and_the_wait_goes_on() {
    let flow = "steps: {a: {wait: {signal: go}, timeout: 7d, remind: {every: 1d, max: 2, call: nudge}}}";
    let tests = "
mocks: {remind a: {}}
signals: {go: {at: 6d, value: 1}}
tests: {a: {expect: {output: {a: 1}, calls: {remind a: 2}, elapsed: 6d}}}
";
    passes(flow, tests).await;
}
