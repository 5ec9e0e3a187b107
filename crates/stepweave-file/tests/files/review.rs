//! The warnings of `stepweave check`.

use stepweave_file::__private::{render, review};
use stepweave_file::Limits;

fn warnings(flow: &str) -> String {
    let inner = "steps: {write: {post: '${env.UNSET}', timeout: 2s}}";
    let folder = crate::folder(&[("flow.yaml", flow), ("inner.yaml", inner)]);
    let found = review(&[folder.path().join("flow.yaml")], &Limits::default());
    render(&found.problems, false).replace(&format!("{}/", folder.path().display()), "")
}

/// `GET` and `POST` stand for calls that have a timeout of 1 s.
fn check(cases: &[(&str, &[&str])]) {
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
