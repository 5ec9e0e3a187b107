use stepweave::unstable::compiler::SecretErrors;
use stepweave::{Flow, RunOptions, Step, Task};

use crate::capture::{events_in, install, spans_in};
use crate::{after, ms, order};

#[tokio::test(start_paused = true)]
async fn each_ended_step_has_one_event_with_all_that_is_known_of_it() {
    install();
    let run = order("logged").run_with(vec![100, 50], RunOptions::new().request_id("r-7")).await;
    let (report, events) = (run.report(), events_in("logged"));
    let shown =
        ["level", "message", "step", "outcome", "status", "queued_ms", "elapsed_ms", "attempts", "error"];
    assert_eq!(
        Vec::from_iter(events.iter().map(|event| event.show(&shown))),
        [
            "INFO | a step ended | price/0 | succeeded | 0.0 | 100.0 | 1",
            "INFO | a step ended | price/1 | succeeded | 100.0 | 150.0 | 1",
            "INFO | a step ended | price | succeeded | 0.0 | 150.0 | 0",
            "INFO | a step ended | lock | succeeded | 0.0 | 20.0 | 2",
            "WARN | a step degraded | coupon | degraded | 0.0 | 30.0 | 1 | timed out after 30ms",
            "INFO | a step ended | create | failed | 0.0 | 0.0 | 1 | no room",
            "INFO | an undo ended | lock | done | 0.0 | 5.0 | 1",
            "WARN | a run ended | failed | 205.0 | step `create` failed: no room",
        ]
    );
    let ids = format!("logged | {} | {} | r-7", report.run_id, report.trace_id);
    assert!(events.iter().all(|event| event.show(&["flow", "run_id", "trace_id", "request_id"]) == ids));
    let started = humantime::parse_rfc3339(&events[3].fields["started_at"]).unwrap();
    assert_eq!(started.duration_since(report.started_at).unwrap(), ms(150));
    assert_eq!(Some(&events[3].fields["thread"]), report.step("lock").unwrap().thread.as_ref());
}

#[tokio::test(start_paused = true)]
async fn a_step_that_degrades_deep_inside_warns_once() {
    install();
    let (mut flow, items) = Flow::builder::<Vec<Vec<u64>>>("deep");
    let inner = order("unused");
    flow.for_each(items, |item| Step::nested("order", item, &inner));
    flow.build(()).unwrap().run(vec![vec![]]).await.into_result().unwrap();
    let warnings = events_in("deep").into_iter().filter(|event| event.fields["level"] == "WARN");
    assert_eq!(
        Vec::from_iter(warnings.map(|event| event.show(&["step", "kind"]))),
        ["order/0/coupon | timeout"]
    );
}

#[tokio::test(start_paused = true)]
async fn a_task_is_logged_however_it_ends() {
    install();
    let start = |millis| Task::named("lookup").timeout(ms(50)).spawn(move |_| after(millis));
    let (quick, slow, dropped) = (start(10), start(100), start(100));
    quick.await.unwrap();
    drop(dropped);
    slow.await.unwrap_err();
    assert_eq!(
        Vec::from_iter(events_in("lookup").iter().map(|event| event.show(&[
            "outcome",
            "elapsed_ms",
            "kind"
        ]))),
        ["succeeded | 10.0", "cancelled | 10.0", "failed | 50.0 | timeout"]
    );
}

#[tokio::test(start_paused = true)]
async fn a_run_with_secret_errors_shows_only_their_kinds() {
    install();
    drop(order("secret").run_with(vec![10], RunOptions::new().value(SecretErrors)).await);
    let (events, spans) = (events_in("secret"), spans_in("secret"));
    assert_eq!(events.last().unwrap().show(&["message", "kind"]), "a run ended | failed");
    assert!(events.iter().all(|event| !event.fields.contains_key("error")));
    assert!(spans.iter().any(|span| span.fields.contains_key("error.type")));
    assert!(spans.iter().all(|span| !span.fields.contains_key("otel.status_description")));
}
