//! The keys of a file that need no HTTP.

use std::time::Duration;

use serde_json::json;
use stepweave::ErrorKind;
use stepweave_file::{Failure, FlowFile};
use tokio::time::advance;

use crate::{folder, loader, result, run};

async fn timed(flow: &str) -> (String, u128) {
    let run = run(flow, "{}").await;
    (result(&run), run.report().elapsed.as_millis())
}

#[tokio::test(start_paused = true)]
async fn steps_wait_for_what_they_name_wherever_it_is_listed() {
    let flow = "
steps:
  c: {call: slow, with: '${steps.b * 10}'}
  a: {call: slow, with: 100}
  b: {call: slow, with: 10}
";
    assert_eq!(timed(flow).await, (r#"{"c":100,"a":100,"b":10}"#.into(), 110));
    assert_eq!(timed(&flow.replace("with: 10}", "with: 10, after: a}")).await.1, 210);
    let listed = flow.replace("'${steps.b * 10}'", "5");
    assert_eq!((timed(&listed).await.1, timed(&format!("{listed}sequential: true")).await.1), (100, 115));
}

#[tokio::test(start_paused = true)]
async fn the_deadline_is_30_s_unless_the_file_says() {
    let flow = "steps: {a: {call: slow, with: 99000}}";
    assert_eq!(timed(flow).await, ("step `a` failed: the run's deadline of 30s passed".into(), 30_000));
    assert_eq!(timed(&format!("{flow}\ndeadline: 1.5s")).await.1, 1500);
}

#[tokio::test]
async fn input_is_checked_and_completed_before_anything_runs() {
    let flow = "
input: {sku: string, quantity: {type: integer, default: 1}, note: {type: string, optional: true}}
output: ${[input, input.note, has(input.note)]}
";
    assert_eq!(
        result(&run(flow, r#"{"note": null, "sku": "A"}"#).await),
        r#"[{"sku":"A","quantity":1,"note":null},null,false]"#
    );
    let flow = loader().load_text("flow.yaml", flow).unwrap();
    let refusal = |input| flow.run(&input).err().unwrap().to_string();
    assert_eq!(
        refusal(json!({"skus": "A", "quantity": 1.5})),
        "`skus` is not an input of this flow (did you mean `sku`?); input `sku` is missing (it must be a string); \
         input `quantity` must be an integer, but it is a decimal number"
    );
    assert_eq!(refusal(json!([1])), "the input must be an object, but it is a list");
}

#[tokio::test]
async fn a_fail_step_has_a_status_and_on_failure_sees_it() {
    let seen = std::sync::Arc::new(std::sync::Mutex::new(Vec::new()));
    let list = std::sync::Arc::clone(&seen);
    let note = async move |_, text: String| {
        list.lock().unwrap().push(text);
        Ok(())
    };
    let flow = "
sequential: true
steps:
  skipped: {when: false, fail: never}
  refuse: {fail: {message: 'skipped is ${steps.skipped}'}}
  later: {value: 1}
on_failure:
  text: {value: '${error.step} ${error.status} ${info.later.outcome}'}
  alert: {for_each: [a, b], call: note, with: '${item}: ${steps.text}'}
";
    let run = crate::run_with(loader().function("note", note), flow, "{}").await;
    assert_eq!(result(&run), "step `refuse` failed: skipped is null");
    assert!(run.result().unwrap_err().cause().downcast_ref::<Failure>().unwrap().is_meant_for_caller());
    assert_eq!(*seen.lock().unwrap(), ["a: refuse 422 not_started", "b: refuse 422 not_started"]);
}

#[tokio::test(start_paused = true)]
async fn a_fan_out_applies_its_policies_to_each_item_and_lists_its_failures() {
    let flow = "
steps:
  each:
    for_each: [10, 0, 99, 10]
    when: ${item > 0}
    concurrency: 1
    call: slow
    with: ${item}
    timeout: 50ms
    fallback: item ${index} ${error.kind}
    max_failures: 1
output: ${[steps.each, info.each.failures.map(f, [f.index, f.item, f.error.step])]}
";
    assert_eq!(timed(flow).await, (r#"[[10,null,"item 2 timeout",10],[[2,99,"each/2"]]]"#.into(), 70));
    assert_eq!(
        timed(&flow.replace("0, 99, 10", "99, 99")).await.0,
        "step `each/2` failed: timed out after 50ms"
    );
}

#[tokio::test]
async fn max_failures_alone_lets_that_many_items_be_null() {
    let flow = "steps: {each: {for_each: [1, 0], value: '${1 / item}', max_failures: 1}}";
    assert_eq!(result(&run(flow, "{}").await), r#"{"each":[1,null]}"#);
    assert!(result(&run(&flow.replace("[1, 0]", "[0, 0]"), "{}").await).starts_with("step `each/1` failed"));
}

#[tokio::test]
async fn a_condition_that_is_not_about_the_item_also_guards_the_list() {
    let flow = "steps: {a: {value: null}, each: {when: '${steps.a != null}', for_each: '${steps.a.rows}', value: 1}}";
    assert_eq!(result(&run(flow, "{}").await), r#"{"a":null,"each":[]}"#);
    let unguarded = result(&run("steps: {each: {for_each: '${3}', value: 1}}", "{}").await);
    assert_eq!(
        unguarded,
        "step `each` failed: `for_each` needs a list, but `${3}` (flow.yaml:1) is an integer"
    );
}

#[tokio::test(start_paused = true)]
async fn a_repeat_runs_once_and_then_while_its_condition_holds() {
    let flow = "
steps:
  poll:
    call: echo
    with: ${previous.orValue(0) + 1}
    repeat: {while: '${previous < 3}', max: 3, every: 1s}
output: ${steps.poll}
";
    assert_eq!(timed(flow).await, ("[1,2,3]".into(), 2000));
    assert_eq!(timed(&flow.replace("< 3", "< 0")).await, ("[1]".into(), 0));
    let endless = flow.replace("< 3", "> 0");
    assert_eq!(
        timed(&endless).await,
        ("step `poll` failed: it reached its `max` of 3 rounds, and `while` is still true".into(), 2000)
    );
    assert_eq!(timed(&endless.replace("    call", "    timeout: 1500ms\n    call")).await.1, 1500);
}

#[tokio::test(start_paused = true)]
async fn a_nested_file_is_found_from_its_parent_and_keeps_to_its_deadline() {
    let folder = folder(&[
        (
            "outer.yaml",
            "{deadline: 5m, input: {n: number}, steps: {a: {flow: parts/middle.yaml, with: '${input}'}}}",
        ),
        (
            "parts/middle.yaml",
            "{input: {n: number}, steps: {b: {flow: inner.yaml, with: {millis: '${input.n}'}}}}",
        ),
        ("parts/inner.yaml", "{input: {millis: integer}, steps: {c: {call: slow, with: '${input.millis}'}}}"),
    ]);
    let flow = loader().load(folder.path().join("outer.yaml")).unwrap();
    assert_eq!(result(&flow.run(&json!({"n": 60_000})).unwrap().await), r#"{"a":{"b":{"c":60000}}}"#);
    assert_eq!(
        result(&flow.run(&json!({"n": 900_000})).unwrap().await),
        "step `a/b/c` failed: the run's deadline of 5m passed"
    );
    let misfit = result(&flow.run(&json!({"n": 0.5})).unwrap().await);
    assert_eq!(
        misfit,
        "step `a/b` failed: for `inner.yaml`, input `millis` must be an integer, but it is a decimal number (`int(…)` drops a fraction)"
    );
}

#[tokio::test]
async fn an_argument_that_does_not_fit_its_function_is_not_retried() {
    let run = run("steps: {a: {call: slow, with: soon, retry: 3}}", "{}").await;
    assert_eq!(
        result(&run),
        r#"step `a` failed: `with` does not fit the function `slow`: invalid type: string "soon", expected u64"#
    );
    assert_eq!(run.report().steps[0].attempts, 1);
}

#[tokio::test(start_paused = true)]
async fn one_name_is_one_pool_in_all_of_a_loaders_files() {
    let flow = "{pools: {db: {limit: 1, queue: 1}}, steps: {a: {call: slow, with: 100, pool: db}}}";
    let mut loader = loader();
    let [a, b, c] =
        ["a.yaml", "b.yaml", "c.yaml"].map(|name| loader.load_text(name, flow).unwrap().run(&()).unwrap());
    let (a, b, c) = tokio::join!(a, b, c);
    assert_eq!([a, b].map(|run| run.report().steps[0].queued), [Duration::ZERO, Duration::from_millis(100)]);
    assert_eq!(c.result().unwrap_err().kind(), ErrorKind::Rejected);
    let error = loader.load_text("d.yaml", &flow.replace("limit: 1", "limit: 2")).unwrap_err().to_string();
    assert!(error.contains("the pool `db` has other settings at a.yaml:1"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_pools_rate_limits_the_calls_in_any_period() {
    let flow = "{pools: {api: {rate: 2/s}}, steps: {a: {for_each: [1, 2, 3, 4, 5], call: echo, pool: api}}}";
    assert_eq!(timed(flow).await.1, 2000);
}

#[tokio::test(start_paused = true)]
async fn a_breaker_and_a_retry_budget_last_from_run_to_run() {
    let flow = "
breakers: {b: {failure_rate: 50%, min_calls: 2, window: 10s, open_for: 5s, probes: 1}}
steps:
  guarded: {call: broken, breaker: b, fallback: '${error.kind}'}
  budgeted: {call: broken, retry: {attempts: 3, backoff: 1ms, budget: 3/h}, optional: true}
output: ${steps.guarded}
";
    let flow = loader().load_text("flow.yaml", flow).unwrap();
    for (kind, attempts) in [("failed", 3), ("failed", 2), ("breaker_open", 1)] {
        let run = flow.run(&()).unwrap().await;
        assert_eq!((result(&run), run.report().steps[1].attempts), (format!("\"{kind}\""), attempts));
    }
}

#[tokio::test]
async fn run_has_the_ids_and_time_of_the_report() {
    let run = run("output: ${[run.id, run.trace_id, int(timestamp(run.started_at))]}", "{}").await;
    let report = run.report();
    let seconds = report.started_at.duration_since(std::time::UNIX_EPOCH).unwrap().as_secs();
    assert_eq!(result(&run), format!(r#"["{}","{}",{seconds}]"#, report.run_id, report.trace_id));
}

#[test]
fn each_type_of_input_takes_its_own_values_and_no_others() {
    let values = [json!("1"), json!(1), json!(1.5), json!(true), json!([1]), json!({"a": 1})];
    for (kind, expected) in [
        ("string", r#"["1"]"#),
        ("integer", "[1]"),
        ("number", "[1,1.5]"),
        ("boolean", "[true]"),
        ("list", "[[1]]"),
        ("object", r#"[{"a":1}]"#),
    ] {
        let flow = loader().load_text("flow.yaml", &format!("{{input: {{x: {kind}}}, output: 1}}")).unwrap();
        let taken = values.iter().filter(|value| flow.run(&json!({"x": value})).is_ok());
        assert_eq!(json!(Vec::from_iter(taken)).to_string(), expected, "{kind}");
    }
}

#[tokio::test]
async fn an_input_and_a_steps_value_can_be_multiplied_and_added_to() {
    let flow = "
input: {quantity: integer}
steps: {price: {call: echo, with: {amount: 24.5}}}
output: ['${input.quantity * steps.price.amount}', '${input.quantity + 1}']
";
    assert_eq!(result(&run(flow, r#"{"quantity": 3}"#).await), "[73.5,4]");
}

#[tokio::test(start_paused = true)]
async fn a_fan_out_runs_16_items_at_once_unless_the_file_says() {
    for (items, more, time) in [(16, "", 10), (17, "", 20), (17, ", concurrency: 17", 10)] {
        let flow = format!("steps: {{a: {{for_each: '${{range({items})}}', call: slow, with: 10{more}}}}}");
        assert_eq!(timed(&flow).await.1, time, "{flow}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_full_pool_rejects_waits_or_drops_the_oldest_as_the_file_says() {
    let flow = "
pools: {db: {limit: 1, queue: 1, when_full: CHOICE}}
steps: {a: {for_each: [10, 20, 40], call: slow, with: '${item}', pool: db, fallback: '${error.kind}'}}
output: ${steps.a}
";
    for (choice, values, time) in [
        ("reject", r#"[10,20,"rejected"]"#, 30),
        ("wait", "[10,20,40]", 70),
        ("drop_oldest", r#"[10,"rejected",40]"#, 50),
    ] {
        assert_eq!(timed(&flow.replace("CHOICE", choice)).await, (values.into(), time), "{choice}");
    }
}

/// A call that takes more than 10 ms fails.
const GUARDED: &str = "
input: {calls: list}
breakers: {b: {failure_rate: 75%, min_calls: 2, window: 1s, open_for: 5s, probes: 2}}
steps:
  a:
    for_each: ${input.calls}
    concurrency: 1
    call: slow
    with: ${item}
    timeout: 10ms
    breaker: b
    fallback: ${error.kind}
output: ${steps.a.join(' ')}
";

async fn calls(flow: &FlowFile, millis: &[u64]) -> String {
    result(&flow.run(&json!({"calls": millis})).unwrap().await).replace('"', "")
}

#[tokio::test(start_paused = true)]
async fn a_breaker_opens_at_its_failure_rate_within_its_window() {
    let load = |text: &str| loader().load_text("flow.yaml", text).unwrap();
    assert_eq!(calls(&load(GUARDED), &[1, 99, 99, 99, 1]).await, "1 timeout timeout timeout breaker_open");
    let of_two_calls = load(&GUARDED.replace("window: 1s", "window: 2"));
    assert_eq!(calls(&of_two_calls, &[1, 99, 99, 1]).await, "1 timeout timeout breaker_open");

    let flow = load(GUARDED);
    assert_eq!(calls(&flow, &[99]).await, "timeout");
    advance(Duration::from_secs(2)).await;
    assert_eq!(calls(&flow, &[99, 99, 1]).await, "timeout timeout breaker_open");
}

#[tokio::test(start_paused = true)]
async fn a_breaker_stays_open_for_its_time_and_closes_after_its_probes() {
    let flow = loader().load_text("flow.yaml", GUARDED).unwrap();
    calls(&flow, &[99, 99]).await;
    advance(Duration::from_millis(4999)).await;
    assert_eq!(calls(&flow, &[1]).await, "breaker_open");
    advance(Duration::from_millis(1)).await;
    assert_eq!(calls(&flow, &[1, 99, 1]).await, "1 timeout breaker_open");
    advance(Duration::from_secs(5)).await;
    assert_eq!(calls(&flow, &[1, 1, 99, 1]).await, "1 1 timeout 1");
}

#[tokio::test(start_paused = true)]
async fn one_name_is_one_breaker_in_all_of_a_loaders_files() {
    let mut loader = loader();
    let [a, b] = ["a.yaml", "b.yaml"].map(|name| loader.load_text(name, GUARDED).unwrap());
    calls(&a, &[99, 99]).await;
    assert_eq!(calls(&b, &[1]).await, "breaker_open");
    let error = loader.load_text("c.yaml", &GUARDED.replace("75%", "50%")).unwrap_err().to_string();
    assert!(error.contains("the breaker `b` has other settings at a.yaml:3"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_retry_keeps_to_its_attempt_timeout_its_backoff_and_its_cap() {
    let retry = "{attempts: 6, attempt_timeout: 50ms, backoff: 1s, max_backoff: 2s}";
    let run = run(&format!("steps: {{a: {{call: slow, with: 99, retry: {retry}}}}}"), "{}").await;
    let log = &run.report().steps[0].attempt_log;
    assert_eq!(Vec::from_iter(log.iter().map(|attempt| attempt.ran.as_millis())), [50; 6]);
    for (pair, longest) in log.windows(2).zip([1000, 2000, 2000, 2000, 2000]) {
        let pause = (pair[1].started - pair[0].started - pair[0].ran).as_millis();
        assert!((longest / 2..=longest).contains(&pause), "{log:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn on_failure_outlives_the_deadline_and_never_replaces_the_error() {
    let flow = "
deadline: 100ms
steps: {a: {call: slow, with: 500}}
on_failure:
  alert: {call: slow, with: 500}
  page: {call: broken, after: alert}
";
    assert_eq!(timed(flow).await, ("step `a` failed: the run's deadline of 100ms passed".into(), 600));
}
