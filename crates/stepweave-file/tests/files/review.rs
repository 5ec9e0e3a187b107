//! The warnings of `stepweave check`.

use stepweave_file::Limits;
use stepweave_file::unstable::tooling::{render, review};

fn warnings(flow: &str) -> String {
    let inner = "steps: {write: {post: '${env.UNSET}', timeout: 2s}}";
    let folder = crate::folder(&[("flow.yaml", flow), ("inner.yaml", inner)]);
    let found = review(&[folder.path().join("flow.yaml")], &Limits::default());
    render(&found.problems, false).replace(&format!("{}/", folder.path().display()), "")
}

/// `GET` and `POST` stand for calls that have a timeout of 1 s.
pub fn check(cases: &[(&str, &[&str])]) {
    for (flow, expected) in cases {
        let flow = flow
            .replace("GET", "get: 'http://a.test', timeout: 1s")
            .replace("POST", "post: 'http://a.test', timeout: 1s");
        let found = warnings(&flow);
        let titles = found.lines().filter(|line| line.starts_with("warning") || line.starts_with("error"));
        let codes: Vec<_> = titles.map(|title| title.split(['[', ']']).nth(1).unwrap_or(title)).collect();
        assert_eq!(&codes, expected, "{flow}\n{found}");
    }
}

#[test]
fn a_function_that_writes_cannot_be_hedged_at_any_depth() {
    for (read_only, is_refused) in [("read_only: false", true), ("read_only: true", false), ("", false)] {
        let folder = crate::folder(&[
            ("direct.yaml", &format!("steps: {{a: {{call: pay, hedge: 50ms, {read_only}}}}}")),
            ("outer.yaml", "steps: {a: {flow: middle.yaml, hedge: 50ms}}"),
            ("middle.yaml", "steps: {a: {flow: inner.yaml}}"),
            ("inner.yaml", &format!("steps: {{a: {{call: pay, {read_only}}}}}")),
        ]);
        for (file, writer) in [("direct.yaml", "pay"), ("outer.yaml", "middle.yaml")] {
            let found = render(&review(&[folder.path().join(file)], &Limits::default()).problems, false);
            let message = format!("error: only reads can be hedged, and `{writer}` writes");
            assert_eq!(found.contains(&message), is_refused, "{found}");
        }
    }
}

#[test]
fn a_risky_flow_is_explained() {
    insta::assert_snapshot!(warnings(
        "deadline: 1s
steps:
  stock:
    get: ${env.URL}/stock
  price:
    get: ${env.URL}/price
    timeout: 800ms
    retry: {attempts: 3, attempt_timeout: 500ms}
    fallback: {amount: 0}
  charge:
    post: ${env.URL}/charges
    body: ${steps.price.amount}
    timeout: 400ms
output: ${steps.price.currency}
"
    ));
}

#[test]
fn time_limits_must_add_up() {
    check(&[
        ("{deadline: 2s, steps: {a: {GET}, b: {GET, after: a}, c: {GET}}}", &[]),
        ("{deadline: 1999ms, steps: {a: {GET}, b: {GET, after: a}}}", &["over-deadline"]),
        ("{deadline: 2s, steps: {a: {GET}, b: {flow: inner.yaml, after: a}}}", &["over-deadline"]),
        ("steps: {a: {get: 'http://a.test', timeout: 1m}}", &["over-deadline"]),
        ("steps: {a: {call: f}, b: {call: f, retry: {attempt_timeout: 1s}}, c: {value: 1}}", &["no-timeout"]),
        ("steps: {a: {GET, retry: {attempts: 2, attempt_timeout: 450ms}}}", &[]),
        ("steps: {a: {GET, retry: {attempts: 2, attempt_timeout: 500ms}}}", &["retry-cannot-fit"]),
        ("steps: {a: {GET, retry: 4000000000}}", &["retry-cannot-fit"]),
        ("steps: {a: {GET, hedge: 1s}}", &["retry-cannot-fit"]),
    ]);
}

#[test]
fn a_value_that_may_be_missing_needs_a_guard() {
    let reads = |output: &str| {
        format!(
            "input: {{vip: boolean}}\nsteps: {{a: {{GET, when: '${{input.vip}}'}}}}\noutput: \"{output}\""
        )
    };
    check(&[
        (&reads("${steps.a.rate}"), &["unguarded-read"]),
        (&reads("${steps.a.map(x, x)}"), &["unguarded-read"]),
        (&reads("${true ? steps.a.rate : 0}"), &["unguarded-read"]),
        (&reads("${steps.a} ${steps.a.?rate} ${has(steps.a.rate)}"), &[]),
        (&reads("${steps.a != null && steps.a.rate > 0} ${input.vip ? steps.a.rate : 0}"), &[]),
        ("steps: {a: {GET, optional: true}, b: {value: 1, when: '${steps.a.ok}'}}", &["unguarded-read"]),
        ("steps: {a: {GET, optional: true}, b: {value: '${steps.a.n}', when: '${steps.a != null}'}}", &[]),
        (
            "steps: {a: {GET, optional: true}, no: {fail: x, when: '${steps.a == null}'}, b: {value: '${steps.a.n}', after: no}}",
            &[],
        ),
        ("steps: {a: {GET, fallback: {n: 0}}}\noutput: ${steps.a.n}", &[]),
        ("steps: {a: {GET}}\non_failure: {b: {value: '${steps.a.n}'}}", &["unguarded-read"]),
    ]);
}

#[test]
fn a_fallback_must_not_reach_a_write_unnoticed() {
    check(&[
        ("steps: {a: {GET, fallback: 0}, b: {POST, body: '${steps.a}'}}", &["unguarded-write"]),
        (
            "steps: {a: {GET, fallback: 0}, twice: {value: '${steps.a * 2}'}, b: {POST, body: '${steps.twice}'}}",
            &["unguarded-write"],
        ),
        (
            "steps: {a: {GET, fallback: 0}, b: {POST, body: '${steps.a}', when: \"${info.a.outcome == 'succeeded'}\"}}",
            &[],
        ),
        ("steps: {a: {GET, fallback: 0}, b: {GET, query: {q: '${steps.a}'}}}", &[]),
        ("steps: {a: {POST, for_each: [1, 2], idempotency_key: same}}", &["shared-key"]),
    ]);
}

#[test]
fn a_write_waits_for_the_steps_above_it_unless_the_file_says_otherwise() {
    check(&[
        ("steps: {a: {GET}, b: {POST}}", &["unordered-write"]),
        ("steps: {a: {GET}, b: {flow: inner.yaml}}", &["unordered-write"]),
        ("steps: {a: {GET}, b: {GET, after: a}, c: {POST, after: b}}", &[]),
        ("steps: {a: {POST}, b: {GET}}", &[]),
        ("steps: {a: {GET}, b: {POST}}\nsequential: false", &[]),
        ("steps: {a: {GET}, b: {POST}}\nsequential: true", &[]),
    ]);
}

#[test]
fn a_comment_accepts_one_kind_of_warning_in_one_place() {
    check(&[
        (
            "steps:\n  # accept no-timeout: it is a local cache\n  a: {call: f}\n  b: {call: f}",
            &["no-timeout"],
        ),
        ("steps:\n  a: {call: f} # accept no-timeout: it is a local cache", &[]),
        ("steps:\n  a: {call: f} # accept over-deadline: another kind", &["no-timeout"]),
    ]);
}

const READ: &[&str] = &["unguarded-read"];
const WRITE: &[&str] = &["unguarded-write"];

#[test]
fn only_a_test_that_can_tell_the_fallback_guards_a_write() {
    let priced = |rest: &str| {
        format!("input: {{n: integer}}\nsequential: true\nsteps:\n  a: {{GET, fallback: {{n: 0}}}}\n  {rest}")
    };
    let when = |test: &str| priced(&format!("b: {{POST, body: '${{steps.a.n}}', when: \"${{{test}}}\"}}"));
    let gate = |test: &str| {
        priced(&format!("no: {{fail: x, when: \"${{{test}}}\"}}\n  b: {{POST, body: '${{steps.a.n}}'}}"))
    };
    check(&[
        (&when("steps.a.n < 1000"), WRITE),
        (&when("steps.a != null && input.n > 0"), WRITE),
        (&gate("steps.a.n > 1000"), WRITE),
        (&gate("info.a.outcome == 'succeeded' && steps.a.n > 1000"), WRITE),
        (&when("steps.a.n > 0"), &[]),
        (&when("steps.a.n >= input.n"), &[]),
        (&when("info.a.error == null"), &[]),
        (&when("!has(info.a.error)"), &[]),
        (&when("info.a.outcome == 'degraded'"), &[]),
        (&gate("steps.a.n == 0 || steps.a.n > 1000"), &[]),
        (&gate("!(info.a.outcome in ['succeeded'])"), &[]),
        (
            &priced(
                "ok: {value: '${info.a.error == null}'}\n  b: {POST, body: '${steps.a}', when: '${steps.ok}'}",
            ),
            &[],
        ),
    ]);
}

#[test]
fn a_guard_must_point_the_right_way() {
    let reads = |code: &str| format!("steps: {{a: {{GET, optional: true}}}}\noutput: \"${{{code}}}\"");
    check(&[
        (&reads("info.a.outcome == 'degraded' ? steps.a.n : 0"), READ),
        (&reads("steps.a == null && steps.a.n > 0"), READ),
        (&reads("info.a.outcome == 'degraded' ? 0 : steps.a.n"), &[]),
        (&reads("steps.a == null || steps.a.n > 0"), &[]),
        (&reads("has(steps.a.n) ? steps.a.n : 0"), &[]),
    ]);
}

#[test]
fn every_name_that_may_be_null_needs_a_guard() {
    let input =
        |step: &str| format!("input: {{o: {{type: object, optional: true}}}}\nsteps: {{b: {{{step}}}}}");
    let rounds = |code: &str| {
        format!("steps: {{a: {{GET, query: {{c: '${{{code}}}'}}, repeat: {{while: '${{previous.more}}'}}}}}}")
    };
    let undo = |code: &str| {
        format!("steps: {{a: {{POST, retry: 2, undo: {{delete: 'http://a.test/${{{code}}}'}}}}}}")
    };
    let after = |steps: &str| format!("steps: {{a: {{GET, optional: true}}, {steps}}}");
    check(&[
        (&input("value: '${input.o.city}'"), READ),
        (&input("GET, headers: {a: 'Bearer ${input.o}'}"), READ),
        (&input("GET, headers: {a: '${input.o}'}, query: {b: '${input.o.?city}'}"), &[]),
        (&input("value: '${input.o.city}', when: '${has(input.o)}'"), &[]),
        (&rounds("previous.next"), READ),
        (&rounds("previous.?next"), &[]),
        (&rounds("index == 0 ? 1 : previous.next"), &[]),
        (&undo("result.id"), READ),
        (&undo("result == null ? key : result.id"), &[]),
        (&after("b: {get: 'http://a.test/${steps.a}', timeout: 1s}"), READ),
        (&after("b: {get: 'http://a.test/${steps.a}', timeout: 1s, optional: true}"), &[]),
        (&after("b: {GET, for_each: '${steps.a}'}"), READ),
        (&after("b: {GET, for_each: '${steps.a.orValue([])}'}"), &[]),
        (&after("b: {GET, for_each: '${steps.a}', when: '${steps.a != null}'}"), &[]),
        (&after("b: {value: '${steps.a}'}, c: {value: '${steps.b.n}'}"), READ),
        (&after("b: {value: '${steps.a}'}, c: {value: '${steps.b.n}', when: '${steps.a != null}'}"), &[]),
        ("steps: {a: {GET, fallback: {b: {}}}}\noutput: ${steps.a.b.c}", READ),
        (
            "steps: {a: {GET, fallback: {b: [{c: 1}], d: '${run}'}}}\noutput: ${steps.a.b[0].c} ${steps.a.d.id}",
            &[],
        ),
    ]);
}

#[test]
fn the_items_of_an_optional_fan_out_need_a_guard() {
    let then = |step: &str| format!("steps: {{a: {{GET, for_each: [1], optional: true}}, b: {{{step}}}}}");
    check(&[
        (&then("value: '${steps.a.map(p, p.id)}'"), READ),
        (&then("value: '${steps.a.filter(p, p.ok)}'"), READ),
        (&then("value: '${steps.a[0].id}'"), READ),
        (&then("for_each: '${steps.a}', value: '${item.id}'"), READ),
        (&then("value: '${steps.a[0]} ${steps.a.map(p, p.?id)} ${steps.a.map(p, p != null, p.id)}'"), &[]),
        (&then("value: '${steps.a.filter(p, p != null && p.ok).map(p, p.id)}'"), &[]),
        (&then("value: '${steps.a.map(p, p.id)}', when: '${size(info.a.failures) == 0}'"), &[]),
        (&then("for_each: '${steps.a}', value: '${item.id}', when: '${item != null}'"), &[]),
        (&then("value: '${steps.a.map(p, p.id)}'").replace("optional: true", "fallback: {id: 0}"), &[]),
    ]);
}

#[test]
fn a_misspelt_outcome_kind_or_step_gets_a_suggestion() {
    let alert = |test: &str| {
        format!(
            "steps: {{pay: {{flow: inner.yaml}}}}\non_failure: {{b: {{value: 1, when: \"${{{test}}}\"}}}}"
        )
    };
    for (test, meant) in [
        ("info.pay.outcome == 'success'", "succeeded"),
        ("'time_out' != error.kind", "timeout"),
        ("info.pay.error.kind in ['failed', 'rejectd']", "rejected"),
        ("error.step == 'pey'", "pay"),
        ("error.step == 'pay/writ'", "write"),
    ] {
        let found = warnings(&alert(test));
        assert!(found.contains("[unknown-word]") && found.contains(&format!("mean `{meant}`?")), "{found}");
    }
    check(&[(&alert("error.step in ['pay', 'pay/2/write', 'outer/pay'] || error.body.kind == 'x'"), &[])]);
}

#[test]
fn listed_items_count_towards_the_deadline() {
    check(&[
        ("{deadline: 2s, steps: {a: {GET, for_each: [1, 2, 3, 4, 5], concurrency: 2}}}", &["over-deadline"]),
        ("{deadline: 2s, steps: {a: {GET, for_each: [1, 2, 3, 4], concurrency: 2}}}", &[]),
        ("{deadline: 1s, steps: {a: {GET, for_each: [1, 2, 3, 4]}}}", &[]),
    ]);
}

#[test]
fn a_routes_parameter_in_a_url_is_noticed() {
    let get =
        |path: &str| format!("input: {{id: string}}\nsteps: {{a: {{get: '${{env.U}}{path}', timeout: 1s}}}}");
    check(&[
        (&get("/users/{id}"), &["literal-parameter"]),
        (&get("/users/{uid}/home"), &["literal-parameter"]),
        (&get("/users/:id"), &["literal-parameter"]),
        (&get("/users?id={id}"), &["literal-parameter"]),
        (&get("/users/${input.id}:undelete?query={me}"), &[]),
    ]);
}

#[test]
fn a_stored_write_that_a_crash_would_leave_unfinished_is_named() {
    let once = &["unrepeatable-write"][..];
    check(&[
        ("steps: {a: {POST}}", &[]),
        ("steps: {a: {POST, commit: true}}", once),
        ("steps: {a: {GET, commit: true}}", once),
        ("steps: {a: {POST, commit: true, retry: 1}}", once),
        ("steps: {a: {POST, commit: true, retry: 2}}", &[]),
        ("steps: {a: {put: 'http://a.test', timeout: 1s, commit: true}}", &[]),
        ("{background: true, output: {}, steps: {a: {POST}}}", once),
        ("{background: true, output: {}, steps: {a: {POST, read_only: true}}}", &[]),
        ("{key: '${input.n}', input: {n: string}, steps: {a: {flow: inner.yaml}}}", once),
        ("{key: '${input.n}', input: {n: string}, steps: {a: {flow: inner.yaml, retry: 2}}}", &[]),
        ("steps: {a: {POST, retry: 2, undo: {POST}}}", once),
        ("steps: {a: {POST, retry: 2, undo: {POST, retry: unlimited}}}", &[]),
        ("steps: {a: {POST, commit: true, retry: {when: '${error.status == 429}'}}}", once),
        ("steps: {a: {POST, commit: true, retry: {when: '${error.status >= 500}'}}}", once),
        (
            "steps: {a: {POST, commit: true, retry: {when: '${error.status == null || error.status >= 500}'}}}",
            &[],
        ),
        ("steps: {a: {POST, commit: true, retry: {when: '${error.status != 402}'}}}", &[]),
        ("steps: {a: {flow: inner.yaml, commit: true, retry: {when: '${error.status != 402}'}}}", once),
        ("steps: {a: {POST, commit: true, repeat: {while: false, max: 2}, retry: {when: true}}}", &[]),
        ("steps: {a: {POST, retry: 2, undo: {POST, retry: {when: '${error.status == 429}'}}}}", once),
        ("steps: {a: {POST, retry: 2, undo: {POST, retry: {when: '${error.status != 400}'}}}}", &[]),
        ("steps: {a: {POST, retry: 2, undo: {delete: 'http://a.test', retry: 1}}}", once),
        ("{route: PUT /a, steps: {a: {GET}}}", &["no-output"]),
    ]);
}
