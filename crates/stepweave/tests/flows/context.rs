use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use stepweave::{Context, Flow, RunOptions, Step, StepError, TraceId};
use tracing::Instrument;

use crate::support::*;

struct Tenant(&'static str);

#[tokio::test(start_paused = true)]
async fn ids_values_and_the_span_reach_every_attempt_fallback_and_undo_of_their_own_run_only() {
    let (log, _guard) = Log::capture();
    let observe = |cx: &Context| {
        tracing::info!("seen {} {} {}", cx.value::<Tenant>().unwrap().0, cx.trace_id(), cx.run_id())
    };
    let (mut inner, _) = Flow::builder::<()>("inner");
    let write = Step::new("write", (), async move |cx, ()| {
        observe(&cx);
        fail_after(10, StepError::from("down").outcome_unknown()).await
    });
    let write = write.retry(2).recover((), async move |cx, (), _| after(0, ()).await.map(|()| observe(&cx)));
    inner.add(write.undo(async move |cx, (), _| after(0, ()).await.map(|()| observe(&cx))));
    let (mut flow, _) = Flow::builder::<()>("outer");
    flow.add(Step::nested("inner", (), &inner.build(()).unwrap()));
    let flow = flow.build(()).unwrap();
    let run = |tenant: &'static str| {
        let options =
            RunOptions::new().value(Tenant(tenant)).trace_id(TraceId::parse(&tenant.repeat(32)).unwrap());
        flow.run_with((), options).instrument(tracing::info_span!("request", tenant))
    };
    let (first, second) = tokio::join!(run("a"), run("b"));
    for (tenant, run) in [("a", first), ("b", second)] {
        let seen = format!("seen {tenant} {} {}", tenant.repeat(32), run.report().run_id);
        let in_span = |line: &&String| {
            line.contains(&format!("request{{tenant=\"{tenant}\"}}")) && line.contains(&seen)
        };
        assert_eq!(log.lines().iter().filter(in_span).count(), 4);
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_is_the_same_for_every_attempt_and_gives_nothing_of_the_run_id_away() {
    let keys = Arc::new(Mutex::new(HashSet::new()));
    let (mut flow, _) = Flow::builder::<()>("keys");
    for name in ["a", "b"] {
        let keys = Arc::clone(&keys);
        let body = async move |cx: Context, ()| {
            keys.lock().unwrap().insert(cx.idempotency_key());
            fail_after::<()>(1, "down").await
        };
        flow.add(Step::new(name, (), body).retry(3).optional());
    }
    let run_id = flow.build(()).unwrap().run(()).await.report().run_id.to_string();
    let keys = keys.lock().unwrap();
    assert!(keys.len() == 2 && keys.iter().all(|key| !key.contains(&run_id[..12])), "{keys:?}");
}

#[tokio::test(start_paused = true)]
async fn a_run_within_a_step_takes_its_trace_id_values_and_time_limit() {
    let (mut inner, _) = Flow::builder::<()>("inner");
    let seen = inner.step("look", (), async |cx, ()| {
        Ok((cx.trace_id(), cx.value::<Tenant>().unwrap().0, cx.remaining()))
    });
    let inner = inner.build(seen).unwrap();
    let (mut flow, _) = Flow::builder::<()>("outer");
    let call = Step::new("call", (), async move |cx, ()| {
        Ok(inner.run_with((), RunOptions::new().within(&cx)).await.into_result()?)
    });
    let seen = flow.add(call.timeout(ms(70)));
    let run = flow.build(seen).unwrap().run_with((), RunOptions::new().value(Tenant("a"))).await;
    assert_eq!(run.result().unwrap(), &(run.report().trace_id, "a", Some(ms(70))));
}
