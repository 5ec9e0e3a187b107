use stepweave::{Flow, RunOptions, Step, ThreadPool};
use tracing::Instrument;

use crate::capture::{events_in, install, spans_in};
use crate::order;

#[tokio::test(start_paused = true)]
async fn a_run_its_steps_and_their_attempts_nest_inside_the_callers_span() {
    install();
    let run = order("traced").run(vec![10]).instrument(tracing::info_span!("request")).await;
    let shown = ["step", "attempt", "outcome", "otel.status_description"];
    // The run is still held here: its spans must not wait for it to be dropped.
    let spans = spans_in("request").into_iter().filter(|span| span.place != "request");
    assert_eq!(
        Vec::from_iter(spans.map(|span| format!(
            "{}: {}",
            &span.place["request > ".len()..],
            span.show(&shown)
        ))),
        [
            "traced > price > price > attempt: 1 | succeeded",
            "traced > price > price: price/0 | succeeded",
            "traced > price: price | succeeded",
            "traced > lock > attempt: 1 | failed | busy",
            "traced > lock > attempt: 2 | succeeded",
            "traced > lock: lock | succeeded",
            "traced > coupon > attempt: 1 | failed | the time ran out",
            "traced > coupon: coupon | degraded | timed out after 30ms",
            "traced > create > attempt: 1 | failed | no room",
            "traced > create: create | failed | no room",
            "traced > undo lock > attempt: 1 | succeeded",
            "traced > undo lock: lock | done",
            "traced: failed | no room",
        ]
    );
    drop(run);
}

#[tokio::test]
async fn work_on_a_pools_thread_and_a_fallback_log_inside_their_spans() {
    install();
    let threads = ThreadPool::builder("cpu").core(1).build().unwrap();
    let (mut flow, _) = Flow::builder::<()>("threads");
    let work = |_, ()| {
        tracing::info!("working");
        Err::<(), _>("broken".into())
    };
    flow.add(Step::blocking("hash", (), &threads, work).fallback(|_| tracing::info!("falling back")));
    flow.build(()).unwrap().run(()).await.into_result().unwrap();
    let events = events_in("threads");
    assert_eq!(
        Vec::from_iter(events[..2].iter().map(|event| (&*event.fields["message"], &*event.place))),
        [("working", "threads > hash > attempt"), ("falling back", "threads > hash")]
    );
}

#[tokio::test]
async fn the_callers_headers_are_passed_on_and_bad_ones_are_replaced() {
    const HEADER: &str = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-00";
    let (mut flow, _) = Flow::builder::<()>("headers");
    let sent = flow.step("call", (), async |cx, ()| Ok((cx.traceparent(), cx.request_id())));
    let flow = flow.build(sent).unwrap();

    let run = flow.run_with((), RunOptions::new().traceparent(HEADER).request_id("r-1")).await;
    assert_eq!(run.result().unwrap(), &(HEADER.to_owned(), "r-1".to_owned()));
    assert_eq!(run.report().trace_id.to_string(), HEADER[3..35]);
    assert_eq!(run.report().request_id.as_deref(), Some("r-1"));

    let run = flow.run_with((), RunOptions::new().traceparent("00-nonsense").request_id("a\nb")).await;
    let ((traceparent, request_id), trace_id) = (run.result().unwrap(), run.report().trace_id.to_string());
    assert!(traceparent.starts_with(&format!("00-{trace_id}-")) && traceparent.len() == HEADER.len());
    assert_eq!((request_id, &run.report().request_id), (&trace_id, &None));
}
