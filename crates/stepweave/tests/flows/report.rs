use serde_json::{Value, json};
use stepweave::{ErrorKind, Flow, Needs, Outcome, Report, Status, UndoStatus};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_report_has_the_documented_fields() {
    let (events, (mut flow, _)) = (Events::new(), Flow::builder::<()>("user-home"));
    flow.add(events.step("balance", (), 350));
    flow.add(events.step("coupons", (), 600).timeout(ms(300)).optional());
    let run = flow.build(()).unwrap().run(()).await;
    let mut saved = serde_json::to_value(run.report()).unwrap();
    let threads = [
        "/steps/0/thread",
        "/steps/1/thread",
        "/steps/0/attempt_log/0/thread",
        "/steps/1/attempt_log/0/thread",
    ];
    for varying in ["/run_id", "/trace_id", "/started_at"].into_iter().chain(threads) {
        let field = saved.pointer_mut(varying).unwrap();
        assert!(field.take().is_string(), "{varying}");
    }
    let step = |name, outcome, elapsed: f64, error: Value| {
        let attempt = json!({"number": 1, "outcome": if error.is_null() { "succeeded" } else { "failed" },
            "started_ms": 0.0, "queued_ms": 0.0, "ran_ms": elapsed, "thread": null, "error": error});
        json!({"name": name, "outcome": outcome, "started_ms": 0.0, "queued_ms": 0.0, "elapsed_ms": elapsed,
            "attempts": 1, "attempt_log": [attempt], "thread": null, "error": error, "undo": null})
    };
    let timeout = json!({"kind": "timeout", "message": "timed out after 300ms"});
    let expected = json!({"flow": "user-home", "run_id": null, "trace_id": null, "status": "degraded", "started_at": null,
        "elapsed_ms": 350.0, "critical_path": ["balance"], "error": null,
        "steps": [step("balance", "succeeded", 350.0, Value::Null), step("coupons", "degraded", 300.0, timeout)]});
    assert_eq!(saved, expected);
}

#[test]
fn statuses_outcomes_undos_and_kinds_are_saved_under_the_documented_names() {
    assert_eq!(
        json!([Status::Succeeded, Status::Degraded, Status::Failed, Status::Cancelled, Status::Stuck]),
        json!(["succeeded", "degraded", "failed", "cancelled", "stuck"])
    );
    let (ran, did_not) = (
        [Outcome::Succeeded, Outcome::Degraded, Outcome::Failed],
        [Outcome::Skipped, Outcome::Cancelled, Outcome::NotStarted],
    );
    assert_eq!(json!(ran), json!(["succeeded", "degraded", "failed"]));
    assert_eq!(json!(did_not), json!(["skipped", "cancelled", "not_started"]));
    assert_eq!(
        json!([UndoStatus::Done, UndoStatus::Failed, UndoStatus::Owed]),
        json!(["done", "failed", "owed"])
    );
    for (kind, name) in [
        (ErrorKind::Failed, "failed"),
        (ErrorKind::Timeout, "timeout"),
        (ErrorKind::Rejected, "rejected"),
        (ErrorKind::BreakerOpen, "breaker_open"),
        (ErrorKind::Panicked, "panicked"),
        (ErrorKind::Cancelled, "cancelled"),
    ] {
        assert_eq!((json!(kind), kind.as_str()), (json!(name), name));
    }
}

#[tokio::test(start_paused = true)]
async fn a_failed_runs_report_has_its_error_and_its_start_as_a_date() {
    let (mut flow, _) = Flow::builder::<()>("failing");
    flow.add(failing("a", (), 10));
    let run = flow.build(()).unwrap().run(()).await;
    let saved = json!(run.report());
    assert_eq!(saved["error"], json!({"step": "a", "kind": "failed", "message": "a is down"}));
    let started_at = humantime::parse_rfc3339(saved["started_at"].as_str().unwrap());
    assert_eq!(started_at, Ok(run.report().started_at));
}

#[tokio::test]
async fn a_saved_report_reads_back_equal() {
    let (events, (mut flow, _)) = (Events::new(), Flow::builder::<()>("stuck"));
    let lock =
        flow.add(events.step("lock", (), 1).undo(async |_, (), _| Err("refused".into())).undo_retry(1));
    let create = flow.add(failing("create", lock, 1).recover((), async |_, (), _| Err("no fallback".into())));
    flow.add(events.step("notify", create, 1));
    flow.on_failure(events.step("alert", (), 1));
    let run = flow.build(()).unwrap().run(()).await;
    let saved = serde_json::to_string(run.report()).unwrap();
    assert_eq!(&serde_json::from_str::<Report>(&saved).unwrap(), run.report());
    assert_eq!(run.report().error.as_ref().unwrap().step.as_deref(), Some("create"));
}

#[tokio::test(start_paused = true)]
async fn the_critical_path_follows_what_each_step_waited_for_last() {
    let (events, (mut flow, delays)) = (Events::new(), Flow::builder::<Vec<u64>>("path"));
    let quick = flow.add(events.step("quick", (), 10));
    let items =
        flow.for_each(delays, |delay| stepweave::Step::new("item", delay, |_, delay| after(delay, ())));
    let skipped = flow.add(events.step("skipped", (quick, items), 1).when(().map(|()| false)));
    flow.add(events.step("last", skipped, 10));
    flow.add(events.step("aside", (), 55));
    let run = flow.build(()).unwrap().run(vec![20, 50, 30]).await;
    assert_eq!(run.report().critical_path, ["item/1", "last"]);
}

#[tokio::test(start_paused = true)]
async fn each_attempt_is_reported_with_its_queue_time_apart_from_its_run_time() {
    let pool = stepweave::Pool::builder("db").limit(1).build().unwrap();
    let (events, (mut flow, _)) = (Events::new(), Flow::builder::<()>("attempts"));
    flow.add(events.step("holder", (), 40).pool(&pool));
    let early = flow.add(events.step("early", (), 10));
    let retry = stepweave::Retry::attempts(9).backoff(ms(0));
    flow.add(
        failing("write", early, 25).pool(&pool).retry(retry).timeout(ms(70)).undo(|_, (), _| after(5, ())),
    );
    let run = flow.build(()).unwrap().run(()).await;
    let write = run.report().step("write").unwrap();
    let shown = write.attempt_log.iter().chain(&write.undo_attempt_log).map(|attempt| {
        let error = attempt.error.as_ref().map_or("", |error| error.kind.as_str());
        format!(
            "{} at {:?}: {:?} + {:?} {error}",
            attempt.number, attempt.started, attempt.queued, attempt.ran
        )
    });
    assert_eq!(
        Vec::from_iter(shown),
        ["1 at 10ms: 30ms + 25ms failed", "2 at 65ms: 0ns + 15ms timeout", "1 at 80ms: 0ns + 5ms "]
    );
    assert_eq!(write.needs, ["early"]);
}

#[tokio::test(start_paused = true)]
async fn an_attempt_that_is_cut_off_has_failed_only_if_its_time_ran_out() {
    let (events, (mut flow, _)) = (Events::new(), Flow::builder::<()>("attempts"));
    flow.add(events.step("late", (), 500).timeout(ms(20)).retry(2));
    flow.add(events.step("aside", (), 500).timeout(ms(100)).retry(2));
    let run = flow.build(()).unwrap().run(()).await;
    let attempts = run.report().steps.iter().flat_map(|step| &step.attempt_log);
    assert_eq!(
        Vec::from_iter(attempts.map(|attempt| attempt.outcome)),
        [Outcome::Failed, Outcome::Cancelled]
    );
}

#[tokio::test(start_paused = true)]
async fn the_log_of_endless_attempts_is_bounded_and_keeps_the_last() {
    let (mut flow, _) = Flow::builder::<()>("attempts");
    flow.add(failing("poll", (), 1).retry(500));
    let run = flow.build(()).unwrap().run(()).await;
    let log = &run.report().steps[0].attempt_log;
    assert_eq!((log.len(), log[98].number, log[99].number), (100, 99, 500));
}
