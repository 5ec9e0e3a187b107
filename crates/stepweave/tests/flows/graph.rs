use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use stepweave::{Flow, Needs, Status, Step};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_chain_passes_typed_values_along() {
    let (mut flow, text) = Flow::builder::<&str>("chain");
    let number = flow.step("parse", text, async |_, text| Ok(text.parse::<u32>()?));
    let doubled = flow.step("double", number, async |_, number| Ok(number * 2));
    let shown =
        flow.step("show", (text, doubled), async |_, (text, doubled)| Ok(format!("{text} -> {doubled}")));
    assert_eq!(flow.build(shown).unwrap().run("21").await.into_result().unwrap(), "21 -> 42");
}

#[tokio::test(start_paused = true)]
async fn a_step_waits_only_for_what_it_needs() {
    let (events, (mut flow, _)) = (Events::new(), Flow::builder::<()>("no-layers"));
    flow.add(events.step("a", (), 100));
    let b = flow.add(events.step("b", (), 10));
    flow.add(events.step("c", b, 100));
    let run = flow.build(()).unwrap().run(()).await;
    assert_eq!((events.seen(), run.report().elapsed), ("b@10 a@100 c@110".into(), ms(110)));
}

#[tokio::test(start_paused = true)]
async fn independent_steps_run_side_by_side() {
    let (events, (mut flow, _)) = (Events::new(), Flow::builder::<()>("diamond"));
    let a = flow.add(events.step("a", (), 100));
    let middle = ["b", "c", "d"].map(|name| flow.add(events.step(name, (), 100).after(a)));
    flow.add(events.step("e", middle.to_vec(), 100));
    let run = flow.build(()).unwrap().run(()).await;
    assert_eq!((events.seen(), run.report().elapsed), ("a@100 b@200 c@200 d@200 e@300".into(), ms(300)));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_join_runs_once_when_its_parents_end_together() {
    let joins = Arc::new(AtomicUsize::new(0));
    let (mut flow, barrier) = Flow::builder::<Arc<tokio::sync::Barrier>>("join");
    let parents = ["left", "right"].map(|name| {
        flow.step(name, barrier, async |_, barrier| {
            Ok(tokio::spawn(async move { barrier.wait().await }).await?)
        })
    });
    let counter = Arc::clone(&joins);
    let join =
        flow.step("join", parents.to_vec(), async move |_, _| Ok(counter.fetch_add(1, Ordering::SeqCst)));
    let flow = flow.build(join).unwrap();
    for earlier in 0..10_000 {
        assert_eq!(flow.run(Arc::new(tokio::sync::Barrier::new(2))).await.into_result().unwrap(), earlier);
    }
    assert_eq!(joins.load(Ordering::SeqCst), 10_000);
}

#[tokio::test(start_paused = true)]
async fn a_merge_runs_once_whichever_branch_is_skipped() {
    let (mut flow, left) = Flow::builder::<bool>("branches");
    let a = flow.add(Step::new("a", (), |_, ()| after(10, 1)).when(left));
    let b = flow.add(Step::new("b", (), |_, ()| after(10, 2)).optional().when(left.map(|left| !left)));
    let merges = Arc::new(AtomicUsize::new(0));
    let counter = Arc::clone(&merges);
    let merged = flow.step("merge", (a, b), async move |_, both| {
        counter.fetch_add(1, Ordering::SeqCst);
        Ok(both)
    });
    let flow = flow.build(merged).unwrap();
    let run = flow.run(true).await;
    assert_eq!(outcomes(&run), "a succeeded, b skipped, merge succeeded");
    assert_eq!((run.status(), run.into_result().unwrap()), (Status::Succeeded, (Some(1), None)));
    assert_eq!(flow.run(false).await.into_result().unwrap(), (None, Some(2)));
    assert_eq!(merges.load(Ordering::SeqCst), 2);
}

#[tokio::test(start_paused = true)]
async fn several_conditions_must_all_hold() {
    let (mut flow, flags) = Flow::builder::<(bool, bool)>("conditions");
    let step =
        flow.add(Step::new("a", (), async |_, ()| Ok(())).when(flags.map(|f| f.0)).when(flags.map(|f| f.1)));
    let flow = flow.build(step).unwrap();
    for flags in [(true, true), (true, false), (false, true)] {
        assert_eq!(flow.run(flags).await.into_result().unwrap().is_some(), flags.0 && flags.1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_long_chain_neither_overflows_the_stack_nor_hogs_the_thread() {
    let (mut flow, input) = Flow::builder::<u32>("long");
    let last = (0..100_000)
        .fold(input, |previous, index| flow.step(format!("s{index}"), previous, async |_, n| Ok(n + 1)));
    let neighbour = tokio::spawn(async {});
    let run = flow.build(last).unwrap().run(0).await;
    assert!(neighbour.is_finished());
    assert_eq!((run.result().unwrap(), run.report().critical_path.len()), (&100_000, 100_000));
}
