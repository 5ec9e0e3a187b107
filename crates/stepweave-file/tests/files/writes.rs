//! What a reply says about a write: whether it failed, whether it may have been applied, and whether to send it again.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use stepweave::{Status, UndoStatus};

use crate::backend::{Backend, HANG, json, reply};
use crate::{folder, loader};

/// Answers the calls to `path` with these in turn, and then with the last. Every other call gets `{}`.
async fn answering(path: &'static str, replies: Vec<Vec<u8>>) -> Backend {
    let turn = Arc::new(AtomicUsize::new(0));
    Backend::start(move |request| match request.line.ends_with(path) {
        true => replies[turn.fetch_add(1, Ordering::SeqCst).min(replies.len() - 1)].clone(),
        false => json(200, "{}"),
    })
    .await
}

fn count(backend: &Backend, line: &str) -> usize {
    backend.lines().iter().filter(|own| *own == line).count()
}

/// A lock, and then a payment with these further keys.
fn payment(keys: &str) -> String {
    format!(
        "sequential: true
steps:
  lock: {{post: '${{env.URL}}/lock', undo: {{delete: '${{env.URL}}/lock'}}}}
  pay: {{post: '${{env.URL}}/pay', commit: true, {keys}}}
output: ${{info.pay.status}}"
    )
}

/// A write with this undo, and then a failure.
fn undone(undo: &str) -> String {
    format!(
        "sequential: true
steps:
  create: {{post: '${{env.URL}}/create', undo: {undo}}}
  stop: {{fail: closed}}"
    )
}

#[tokio::test]
async fn a_reply_that_fail_when_judges_counts_as_its_status() {
    let rule = |status: &str| format!("fail_when: {{condition: '${{reply.code != 0}}', status: {status}}}");
    for (keys, status, calls, unlocks) in [
        ("fail_when: '${reply.code != 0}'".to_owned(), Status::Failed, 1, 1),
        ("fail_when: '${reply.code != 0}', retry: 2".to_owned(), Status::Failed, 1, 1),
        (rule("500"), Status::Stuck, 1, 0),
        (rule("'${reply.code}'") + ", retry: {attempts: 2, backoff: 1ms}", Status::Succeeded, 2, 0),
        (rule("404") + ", accept_status: [404]", Status::Succeeded, 1, 0),
        ("fail_when: '${reply.no_such_field}'".to_owned(), Status::Stuck, 1, 0),
        (rule("'${reply.code * 2}'"), Status::Stuck, 1, 0),
    ] {
        let backend =
            answering("/pay", vec![json(200, r#"{"code": 500}"#), json(200, r#"{"code": 0}"#)]).await;
        let run = backend.run(&payment(&keys), "{}").await;
        assert_eq!(
            (run.status(), count(&backend, "POST /pay"), count(&backend, "DELETE /lock")),
            (status, calls, unlocks),
            "{keys}"
        );
    }
}

#[tokio::test]
async fn the_error_of_fail_when_has_its_message_status_and_reply() {
    let backend = Backend::always(json(200, r#"{"ok": false, "why": "no funds"}"#)).await;
    let flow = "steps:
  pay:
    post: ${env.URL}/pay
    fail_when: {condition: '${!reply.ok}', status: 402, message: 'the bank says ${reply.why}'}
    fallback: ['${error.status}', '${error.body.why}', '${error.message}']
output: ${steps.pay}";
    assert_eq!(
        backend.result(flow, "{}").await,
        r#"[402,"no funds","POST URL/pay answered 200, which `fail_when` counts as 402 Payment Required: the bank says no funds"]"#
    );
}

#[tokio::test]
async fn an_undo_takes_fail_when_too() {
    for (answer, status) in [
        (r#"{"code": 500}"#, UndoStatus::Failed),
        ("<html>", UndoStatus::Failed),
        (r#"{"code": 0}"#, UndoStatus::Done),
    ] {
        let backend = answering("/refund", vec![json(200, answer)]).await;
        let run =
            backend.run(&undone("{post: '${env.URL}/refund', fail_when: '${reply.code != 0}'}"), "{}").await;
        assert_eq!(run.report().steps[0].undo, Some(status), "{answer}");
    }
}

#[tokio::test]
async fn a_redirect_leaves_a_writes_outcome_unknown_unless_it_asks_for_the_same_request_elsewhere() {
    for (status, expected) in [
        (301, Status::Stuck),
        (302, Status::Stuck),
        (303, Status::Stuck),
        (307, Status::Failed),
        (308, Status::Failed),
    ] {
        let backend = answering("/pay", vec![reply(status, "location: /receipt", "")]).await;
        assert_eq!(backend.run(&payment("retry: 3"), "{}").await.status(), expected, "{status}");
        assert_eq!(count(&backend, "POST /pay"), 1);
    }
}

#[tokio::test]
async fn a_404_ends_an_undo_only_after_an_unknown_outcome() {
    for (created, undos, found_nothing) in [
        (200, vec![404], false),
        (200, vec![410], false),
        (200, vec![429, 404], false),
        (500, vec![404], true),
        (200, vec![502, 404], true),
    ] {
        let turn = Arc::new(AtomicUsize::new(0));
        let backend = Backend::start(move |request| match request.line.starts_with("POST") {
            true => json(created, "{}"),
            false => json(undos[turn.fetch_add(1, Ordering::SeqCst)], "{}"),
        })
        .await;
        let run = backend.run(&undone("{delete: '${env.URL}/orders/${key}'}"), "{}").await;
        let status = if found_nothing { Status::Failed } else { Status::Stuck };
        assert_eq!((run.status(), run.report().steps[0].undo_found_nothing), (status, found_nothing));
    }
}

#[tokio::test]
async fn an_undo_that_posts_is_sent_again_only_if_it_was_turned_away_or_has_a_retry() {
    for (first, retry, calls) in [
        (json(429, "{}"), "", 2),
        (json(503, "{}"), "", 1),
        (json(503, "{}"), "retry: unlimited", 2),
        (json(500, "{}"), "", 1),
        (json(504, "{}"), "", 1),
        (b"HTTP/1.1 2".to_vec(), "", 1),
        (json(504, "{}"), "retry: unlimited", 2),
        (json(504, "{}"), "retry: {backoff: 1ms}", 2),
    ] {
        let backend = answering("/refund", vec![first, json(200, "{}")]).await;
        let run = backend.run(&undone(&format!("{{post: '${{env.URL}}/refund', {retry}}}")), "{}").await;
        let status = if calls == 2 { Status::Failed } else { Status::Stuck };
        assert_eq!((run.status(), count(&backend, "POST /refund")), (status, calls));
        assert_eq!(run.report().steps[0].unsafe_to_repeat, calls == 1);
    }
}

#[tokio::test]
async fn a_409_is_retried_only_after_an_unknown_outcome() {
    let lost = b"HTTP/1.1 2".to_vec();
    for (first, keys, expected) in [
        (lost, "", (Status::Succeeded, 3)),
        (HANG, "attempt_timeout: 2s", (Status::Succeeded, 3)),
        (json(429, "{}"), "", (Status::Failed, 2)),
    ] {
        let backend = answering("/pay", vec![first, json(409, "{}"), json(200, "{}")]).await;
        let run = backend.run(&payment(&format!("retry: {{attempts: 3, backoff: 1ms, {keys}}}")), "{}").await;
        assert_eq!((run.status(), count(&backend, "POST /pay")), expected);
    }
}

#[tokio::test]
async fn retry_after_is_seconds_with_any_fraction_or_a_date_by_the_backends_clock() {
    for (headers, millis) in [
        ("retry-after: 2.0", Some(2000)),
        ("retry-after: 0.25", Some(250)),
        ("retry-after: Tue, 01 Jan 2019 00:00:05 GMT\ndate: Tue, 01 Jan 2019 00:00:00 GMT", Some(5000)),
        ("retry-after: -1", None),
        ("retry-after: NaN", None),
    ] {
        let run =
            Backend::always(reply(429, headers, "")).await.run("steps: {a: {get: '${env.URL}'}}", "{}").await;
        assert_eq!(
            run.result().unwrap_err().cause().retry_after(),
            millis.map(Duration::from_millis),
            "{headers}"
        );
    }
}

#[tokio::test]
async fn a_flow_step_is_retried_for_the_status_that_its_condition_names() {
    let backend = answering("/orders", vec![json(401, "{}"), json(200, "7")]).await;
    let files = folder(&[
        (
            "outer.yaml",
            "steps: {a: {flow: inner.yaml, retry: {backoff: 1ms, when: '${error.status == 401}'}}}",
        ),
        (
            "inner.yaml",
            "steps: {login: {get: '${env.URL}/token'}, read: {get: '${env.URL}/orders', after: login}}\noutput: ${steps.read}",
        ),
    ]);
    let run = backend.loader().load(files.path().join("outer.yaml")).unwrap().run(&()).unwrap().await;
    assert_eq!((crate::result(&run), count(&backend, "GET /token")), (r#"{"a":7}"#.into(), 2));
}

#[tokio::test]
async fn a_flow_that_commits_as_a_whole_is_in_doubt_only_if_one_of_its_writes_is() {
    for (path, status, expected) in
        [("/quote", 500, Status::Failed), ("/pay", 402, Status::Failed), ("/receipt", 404, Status::Stuck)]
    {
        let backend = answering(path, vec![json(status, "{}")]).await;
        let inner = "{sequential: true, steps: {quote: {get: '${env.URL}/quote'}, pay: {post: '${env.URL}/pay'}, receipt: {get: '${env.URL}/receipt'}}}";
        let files =
            folder(&[("outer.yaml", "steps: {a: {flow: inner.yaml, commit: true}}"), ("inner.yaml", inner)]);
        let run = backend.loader().load(files.path().join("outer.yaml")).unwrap().run(&()).unwrap().await;
        assert_eq!(run.status(), expected, "{path}");
    }
}

#[tokio::test]
async fn a_read_only_post_can_be_hedged_and_has_no_key() {
    let backend = answering("/search", vec![HANG, json(200, "7")]).await;
    let flow = "steps: {a: {post: '${env.URL}/search', read_only: true, hedge: 20ms}}";
    assert_eq!(backend.result(flow, "{}").await, r#"{"a":7}"#);
    assert!(backend.requests().iter().all(|request| request.header("idempotency-key").is_empty()));
}

#[test]
fn misuses_of_read_only_and_fail_when_are_named() {
    for (step, expected) in [
        ("{post: 'http://a/', read_only: true, commit: true}", "`read_only` does not go with `commit`"),
        ("{delete: 'http://a/', read_only: true}", "`read_only` does not go with `delete`"),
        ("{value: 1, fail_when: '${true}'}", "`fail_when` does not go with `value`"),
        ("{get: 'http://a/', fail_when: {status: 500}}", "`fail_when` needs a `condition`"),
        ("{get: 'http://a/', fail_when: {condition: '${true}', status: 200}}", "400"),
        ("{get: 'http://a/${reply.id}'}", "there is no `reply` here"),
    ] {
        let error =
            loader().load_text("flow.yaml", &format!("steps: {{a: {step}}}")).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[tokio::test]
async fn an_undo_that_is_a_flow_is_not_run_again_once_it_has_written() {
    let backend = answering("/receipt", vec![json(503, "{}")]).await;
    let refund = "{sequential: true, steps: {refund: {post: '${env.URL}/refund'}, receipt: {get: '${env.URL}/receipt'}}}";
    let files = folder(&[("order.yaml", &undone("{flow: refund.yaml}")), ("refund.yaml", refund)]);
    let run = backend.loader().load(files.path().join("order.yaml")).unwrap().run(&()).unwrap().await;
    assert_eq!((run.status(), count(&backend, "POST /refund")), (Status::Stuck, 1));
}

/// Runs these steps in order as one flow, with a `retry` of these keys. `/last` answers `first`, and then 200.
async fn retried_whole(steps: &str, retry: &str, first: Vec<u8>) -> (Backend, bool) {
    let backend = answering("/last", vec![first, json(200, "{}")]).await;
    let steps = steps.replace("URL", "${env.URL}");
    let files = folder(&[
        ("outer.yaml", &format!("steps: {{a: {{flow: inner.yaml, retry: {{backoff: 1ms, {retry}}}}}}}")),
        ("inner.yaml", &format!("{{sequential: true, steps: {{{steps}}}}}")),
        ("pay.yaml", "steps: {pay: {post: '${env.URL}/first'}}"),
    ]);
    let run = backend.loader().load(files.path().join("outer.yaml")).unwrap().run(&()).unwrap().await;
    (backend, run.result().is_ok())
}

#[tokio::test]
async fn a_conditional_retry_of_a_flow_repeats_no_write_that_allows_no_repeat() {
    let read = "last: {get: 'URL/last'}";
    for (first, status, is_retried) in [
        ("pay: {post: 'URL/first'}", 429, false),
        ("pay: {post: 'URL/first'}", 401, false),
        ("pay: {post: 'URL/first', retry: {when: '${error.status == 429}'}}", 429, false),
        ("pay: {post: 'URL/first', for_each: [1]}", 429, false),
        ("pay: {post: 'URL/first', repeat: {while: false}}", 429, false),
        ("pay: {flow: pay.yaml}", 429, false),
        ("pay: {flow: pay.yaml, retry: {when: false}}", 429, false),
        ("pay: {flow: pay.yaml, retry: 2}", 429, true),
        ("pay: {post: 'URL/first', retry: 2}", 429, true),
        ("set: {put: 'URL/first'}, pay: {post: 'URL/pay', when: false}", 429, true),
        ("ask: {post: 'URL/first', read_only: true}", 401, true),
        ("login: {post: 'URL/first'}", 401, true),
        ("login: {post: 'URL/first'}", 429, false),
        ("login: {post: 'URL/login'}, pay: {post: 'URL/first'}", 401, false),
        (
            "a: {post: 'URL/first'}, b: {value: 'Bearer ${steps.a}'}, c: {get: 'URL', headers: {authorization: '${steps.b}'}}",
            401,
            true,
        ),
        ("a: {post: 'URL/first'}, c: {get: 'URL', headers: {x-payment-token: 'of ${steps.a}'}}", 401, false),
    ] {
        let when = format!("when: '${{error.status == {status}}}'");
        let (backend, succeeded) =
            retried_whole(&format!("{first}, {read}"), &when, json(status, "{}")).await;
        let sent = backend.lines().iter().filter(|line| line.ends_with("/first")).count();
        assert_eq!((succeeded, sent), (is_retried, 1 + usize::from(is_retried)), "{first} {status}");
    }
}

#[tokio::test]
async fn a_flow_is_retried_after_a_refused_write_and_after_any_write_if_the_retry_has_no_condition() {
    let (pay, then_read) = ("pay: {post: 'URL/last'}", "pay: {post: 'URL/pay'}, last: {get: 'URL/last'}");
    let after_login = format!("a: {{post: 'URL/oauth/token'}}, {pay}");
    for (steps, retry, first, is_retried) in [
        (pay, "when: '${error.status == 401}'", json(401, "{}"), true),
        (&after_login, "when: '${error.status == 401}'", json(401, "{}"), true),
        (pay, "when: '${error.status == 503}'", json(503, "{}"), false),
        (then_read, "attempts: 2", json(429, "{}"), true),
        (then_read, "when: true, attempt_timeout: 200ms", HANG, false),
    ] {
        assert_eq!(retried_whole(steps, retry, first).await.1, is_retried, "{steps} {retry}");
    }
}
