//! Heavy work leaves the runtime's thread, and stops when its time runs out.
//!
//! Each test has a runtime of one thread, and a clock that stands still while heavy work goes on. A test that meets
//! [`ENDLESS`] in place never ends. Nor does one that leaves it running, since a runtime waits for its blocking threads.

use std::pin::pin;
use std::sync::{Arc, Mutex, mpsc};
use std::task;
use std::time::{Duration, SystemTime};

use futures_util::FutureExt;
use serde_json::json;
use stepweave::unstable::heavy::{Lane, Owner, movable, movable_request, offload};
use stepweave::unstable::journal::{Entry, Exit, Journal, Mode, SavedRun};
use stepweave::{ErrorKind, Outcome, Run, RunId, RunOptions, Status};
use stepweave_file::unstable::stored::StoredFile;
use stepweave_file::{Failure, FlowFile, Json, Limits, Loader};
use tokio::time::{Instant, advance};

use crate::backend::{Backend, json};
use crate::{folder, loader, result};

/// Conditions that are true: after a million million operations, and after too many to be worked out in place.
const ENDLESS: &str = "[range(10000)].all(r, r.all(a, r.all(b, r.all(c, true))))";
const HEAVY: &str = "(range(40000).size() > 0)";

/// Every place where an expression is evaluated, with the flow's output if `COST` is true.
const PLACES: &[(&str, &str)] = &[
    ("steps: {a: {value: '${COST}'}}", r#"{"a":true}"#),
    ("steps: {a: {when: '${COST}', value: 1}}", r#"{"a":1}"#),
    ("steps: {a: {when: '${!COST}', value: 1}}", r#"{"a":null}"#),
    ("steps: {a: {when: '${COST}', call: echo, with: 1, read_only: false}}", r#"{"a":1}"#),
    ("steps: {a: {when: '${COST}', call: echo, with: 1, commit: true}}", r#"{"a":1}"#),
    ("steps: {a: {call: echo, with: '${COST}'}}", r#"{"a":true}"#),
    ("steps: {a: {for_each: '${[COST]}', value: '${item}'}}", r#"{"a":[true]}"#),
    ("steps: {a: {for_each: [1, 2], when: '${COST && item == 2}', value: 1}}", r#"{"a":[null,1]}"#),
    ("steps: {a: {fail: no, fallback: '${COST}'}}", r#"{"a":true}"#),
    ("steps: {a: {value: '${iteration}', repeat: {while: '${COST && previous < 1}'}}}", r#"{"a":[0,1]}"#),
    ("steps: {a: {wait: '${COST ? \"1ms\" : \"\"}'}}", r#"{"a":null}"#),
    ("steps: {a: {when: '${COST}', flow: inner.yaml, with: {x: '${COST}'}}}", r#"{"a":true}"#),
    ("steps: {a: {flow: inner.yaml, with: {x: '${COST}'}, retry: 2}}", r#"{"a":true}"#),
    ("steps: {a: {flow: costly.yaml}, b: {value: '${steps.a}'}}", r#"{"a":true,"b":true}"#),
    ("steps: {a: {return: '${COST}'}}\noutput: 1", "true"),
    ("steps: {a: {value: 1}}\noutput: ${COST}", "true"),
    ("steps: {a: {value: 1}}\noutput: 1\nresponse: {status: '${COST ? 201 : 200}'}", "1"),
];

fn load_with(loader: Loader, flow: &str, cost: &str) -> FlowFile {
    let folder = folder(&[
        ("flow.yaml", &format!("deadline: 1s\n{}", flow.replace("COST", cost))),
        ("inner.yaml", "input: {x: boolean}\nsteps: {a: {value: 1}}\noutput: ${input.x}"),
        ("costly.yaml", &format!("steps: {{a: {{value: 1}}}}\noutput: ${{{cost}}}")),
    ]);
    loader
        .limits(Limits::default().expression_work(usize::MAX))
        .load(folder.path().join("flow.yaml"))
        .unwrap()
}

fn load(flow: &str, cost: &str) -> FlowFile {
    load_with(loader(), flow, cost)
}

/// Moves the clock by hand, 10 ms at a time, and gives how long the work took.
async fn timed<T>(work: impl Future<Output = T>) -> (T, Duration) {
    let began = Instant::now();
    let mut work = pin!(work);
    loop {
        if let std::task::Poll::Ready(result) = std::future::poll_fn(|cx| work.poll_unpin(cx).into()).await {
            return (result, began.elapsed());
        }
        advance(Duration::from_millis(10)).await;
    }
}

#[derive(Default)]
struct Entries(Vec<Entry>);

impl Journal for Entries {
    fn append(&mut self, entry: Entry) {
        self.0.push(entry);
    }

    fn poll_saved(&mut self, _: &mut task::Context<'_>) -> usize {
        self.0.len()
    }
}

/// Carries on a stored run, and gives it with the entries that it added.
async fn resume(flow: FlowFile, entries: Vec<Entry>) -> (Run<Json>, Vec<Entry>) {
    let run_id = RunId::parse(&"1".repeat(32)).unwrap();
    let saved = SavedRun { run_id, started_at: SystemTime::now(), age: Duration::ZERO, entries };
    let (file, mut journal) = (StoredFile(flow), Entries::default());
    let exit = file.run("{}", None, RunOptions::new(), saved, Mode::Local(&mut journal)).await.unwrap();
    let Exit::Ended(run) = exit else { panic!("the run did not end") };
    (run, journal.0)
}

#[tokio::test(start_paused = true)]
async fn a_heavy_expression_gives_its_value_wherever_it_is() {
    for (flow, output) in PLACES {
        assert_eq!(result(&load(flow, HEAVY).run(&()).unwrap().await), *output, "{flow}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_light_expression_is_evaluated_in_the_first_poll() {
    let flow = "steps: {a: {when: '${COST}', for_each: '${[COST]}', value: '${COST}'}}\noutput: ${COST}";
    let run = load(flow, r#""ab".matches("^a.$")"#).run(&()).unwrap().now_or_never();
    assert_eq!(run.as_ref().map(result).as_deref(), Some("true"));
}

#[tokio::test(start_paused = true)]
async fn a_stored_run_with_a_heavy_expression_goes_on_from_any_entry() {
    for (flow, output) in PLACES {
        let file = load(flow, HEAVY);
        let (_, entries) = resume(file.clone(), Vec::new()).await;
        // A write that a crash cuts off is not sent again.
        let is_write = flow.contains("read_only: false") || flow.contains("commit");
        for saved in (0..=entries.len()).filter(|&saved| !is_write || saved != 1) {
            let (run, _) =
                movable(Owner::named("flow"), resume(file.clone(), entries[..saved].to_vec())).await;
            assert_eq!(result(&run), *output, "{flow} after {saved} entries");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_endless_expression_stops_at_the_deadline_wherever_it_is() {
    for (flow, _) in PLACES {
        let file = load(flow, ENDLESS);
        let in_memory = timed(file.run(&()).unwrap()).await;
        let ((stored, entries), stored_time) = timed(resume(file.clone(), Vec::new())).await;
        for (run, time) in [in_memory, (stored, stored_time)] {
            assert_eq!(run.result().map_err(|error| error.kind()).err(), Some(ErrorKind::Timeout), "{flow}");
            assert_eq!((run.status(), time.as_millis() / 100), (Status::Failed, 10), "{flow}");
        }
        let (replayed, added) = resume(file, entries).await;
        assert_eq!((replayed.status(), added.len()), (Status::Failed, 0), "{flow}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_endless_expression_stops_when_its_caller_leaves() {
    for (flow, _) in PLACES {
        let mut run = Box::pin(load(flow, ENDLESS).run(&()).unwrap());
        assert!((&mut run).now_or_never().is_none(), "{flow}");
        tokio::task::yield_now().await;
        drop(run);
        // The clock moves by itself only once no thread works.
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn other_steps_go_on_beside_an_endless_expression_and_their_failure_stops_it() {
    for heavy in
        ["when: '${COST}', value: 1", "for_each: '${[COST]}', value: 1", "when: '${COST}', flow: costly.yaml"]
    {
        let file = load(
            &format!("steps: {{a: {{{heavy}}}, b: {{call: slow, with: 500, timeout: 100ms}}}}"),
            ENDLESS,
        );
        let ((stored, _), stored_time) = timed(resume(file.clone(), Vec::new())).await;
        for (run, time) in [timed(file.run(&()).unwrap()).await, (stored, stored_time)] {
            assert_eq!((run.result().unwrap_err().step(), time.as_millis() / 100), (Some("b"), 1), "{heavy}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_heavy_output_is_still_worked_out_after_the_deadline() {
    let flow = "steps: {a: {call: slow, with: 5000, fallback: '${COST}'}}\noutput: ${steps.a && COST}";
    let run = load(flow, HEAVY).run(&()).unwrap().await;
    assert_eq!((run.status(), &*result(&run)), (Status::Degraded, "true"));
}

#[tokio::test(start_paused = true)]
async fn a_full_lane_holds_up_no_other_lane_and_serves_its_flows_in_turn() {
    let (busy, other) = (Owner::named("busy"), Owner::named("other"));
    let cores = std::thread::available_parallelism().unwrap().get();
    let (mut releases, mut blocking) = (Vec::new(), Vec::new());
    for _ in 0..cores {
        let (release, released) = mpsc::channel::<()>();
        releases.push(release);
        blocking.push(offload(busy, Lane::Long, move |_| released.recv()));
    }
    let order = Arc::new(Mutex::new(Vec::new()));
    let queue = |owner, name: &'static str| {
        let order = Arc::clone(&order);
        offload(owner, Lane::Long, move |_| order.lock().unwrap().push(name))
    };
    let run = load("steps: {a: {value: '${COST}'}}", HEAVY).run(&()).unwrap().await;
    assert_eq!(result(&run), r#"{"a":true}"#);

    let queued = [queue(busy, "1"), queue(busy, "2"), queue(busy, "3"), queue(other, "other")];
    drop(queue(other, "abandoned"));
    releases.pop();
    futures_util::future::join_all(queued).await;
    assert_eq!(*order.lock().unwrap(), ["1", "other", "2", "3"]);
}

#[tokio::test(start_paused = true)]
async fn a_write_whose_request_takes_too_long_is_not_sent_or_undone() {
    let flow = "steps: {a: {post: 'http://127.0.0.1:1', body: '${COST}', undo: {call: echo, with: 1}}}";
    let (run, _) = timed(load(flow, ENDLESS).run(&()).unwrap()).await;
    let error = run.result().unwrap_err();
    assert_eq!((error.kind(), error.cause().is_outcome_unknown()), (ErrorKind::Timeout, false));
    assert_eq!(run.report().steps[0].undo, None);
}

/// Runs a flow whose one call is answered thus, and lets its time run out once the backend has answered.
async fn cut_off(flow: &str, reply: Vec<u8>) -> Run<Json> {
    let backend = Backend::always(reply).await;
    let run =
        load_with(backend.loader(), &flow.replace("URL", "${env.URL}"), ENDLESS).run(&()).unwrap().await;
    assert_eq!(backend.requests().len(), 1);
    run
}

#[tokio::test]
async fn a_write_whose_reply_cannot_be_judged_in_time_is_undone() {
    let flow = "steps: {a: {post: 'URL', fail_when: '${COST}', undo: {call: echo, with: 1}}}";
    let run = cut_off(flow, json(200, "{}")).await;
    let error = run.result().unwrap_err();
    assert_eq!((error.kind(), error.cause().is_outcome_unknown()), (ErrorKind::Timeout, true));
    assert!(run.report().steps[0].undo.is_some());
}

#[tokio::test]
async fn a_refused_write_stays_refused_if_its_retry_cannot_be_judged_in_time() {
    let flow = "steps: {a: {post: 'URL', commit: true, timeout: 1s, retry: {attempts: 2, when: '${COST}'}}}";
    let run = cut_off(flow, json(409, "{}")).await;
    let cause = run.result().unwrap_err().cause();
    assert_eq!(cause.downcast_ref().and_then(Failure::status), Some(409));
    assert_eq!((run.status(), cause.is_outcome_unknown()), (Status::Failed, false));
}

#[tokio::test]
async fn large_replies_are_read_masked_and_cached_as_small_ones_are() {
    let rows = json!(vec![json!({"id": 1, "note": "sesame-1234"}); 9000]).to_string();
    let backend =
        Backend::start(move |request| json(if request.line.contains("bad") { 500 } else { 200 }, &rows))
            .await;
    let flow = "
steps:
  good: {get: '${env.URL}/${HEAVY}', cache: {ttl: 1m, stale: 1m}}
  bad:
    get: ${env.URL}/bad
    headers: {authorization: '${env.TOKEN}'}
    retry: {attempts: 2, backoff: 1ms, when: '${error.body.all(row, row.note.size() == 11)}'}
    optional: true
output: ${[steps.good.filter(row, row.id == 1).size(), info.bad.error.body[8999].note]}
"
    .replace("HEAVY", HEAVY);
    let file = backend.loader().env("TOKEN", "sesame-1234").load_text("flow.yaml", &flow).unwrap();
    let (stored, _) = movable(Owner::named("flow"), resume(file.clone(), Vec::new())).await;
    for run in [stored, file.run(&()).unwrap().await] {
        assert_eq!(result(&run), r#"[9000,"***"]"#);
        assert_eq!((run.report().steps[1].outcome, run.report().steps[1].attempts), (Outcome::Degraded, 2));
    }
    assert_eq!(backend.lines().iter().filter(|line| line.contains("true")).count(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_run_leaves_the_runtime_to_open_a_wide_fan_out() {
    let runtime_thread = std::thread::current().id();
    let loader = loader().function("where", async move |_, (): ()| {
        let place = if std::thread::current().id() == runtime_thread { "in place" } else { "elsewhere" };
        Err::<(), _>(stepweave::StepError::from(place))
    });
    for (items, place) in [("40000", "in place"), ("50000", "elsewhere")] {
        let file = load_with(
            loader.clone(),
            "steps: {a: {for_each: '${range(COST)}', call: where, with: null}}",
            items,
        );
        let run = movable_request(Owner::named("flow"), || file.run(&()).unwrap()).await;
        assert_eq!(run.result().unwrap_err().cause().to_string(), place);
    }
}
