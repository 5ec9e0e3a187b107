use std::sync::atomic::{AtomicBool, Ordering};

use stepweave::unstable::compiler::with_return;
use stepweave::{Flow, Loop, Needs, Outcome, Pool, Status, Step};

use crate::support::*;

fn constant<T: stepweave::Data>(value: T) -> stepweave::Derived<T> {
    ().map(move |()| value.clone())
}

#[tokio::test(start_paused = true)]
async fn a_return_gives_the_output_stops_reads_skips_the_rest_and_undoes_nothing() {
    let events = Events::new();
    let (mut inner, _) = Flow::builder::<()>("inner");
    let first = inner.add(events.step("first", (), 100));
    inner.add(events.step("second", first, 1));
    let (mut flow, is_early) = Flow::builder::<bool>("early");
    let lock = flow.add(events.write("lock", (), 10));
    flow.add(Step::nested("slow", (), &inner.build(()).unwrap()));
    flow.add(Loop::until(|()| false).every(ms(99)).keep_all(|_| events.step("poll", (), 1)).when(is_early));
    let done = flow.add(Step::returning("done", constant("early")).when(is_early).after(lock));
    let pay = flow.add(events.write("pay", (), 10).after(done));
    let flow = flow.build(pay.map(|()| "late")).unwrap();

    let run = flow.run(true).await;
    assert_eq!(
        (run.status(), run.result().unwrap(), run.report().elapsed),
        (Status::Succeeded, &"early", ms(10))
    );
    assert_eq!(
        outcomes(&run),
        "lock succeeded, slow skipped, slow/first skipped, slow/second skipped, poll skipped, poll/0 succeeded, \
         done succeeded, pay skipped"
    );
    assert_eq!(events.seen(), "poll/0@1 lock@10");
    assert!(run.report().step("done").unwrap().returned);
    assert_eq!(run.report().step("pay").unwrap().started, None);
    assert_eq!(run.report().critical_path, ["lock", "done"]);
    assert_eq!(flow.run(false).await.into_result().unwrap(), "late");
}

#[tokio::test(start_paused = true)]
async fn a_return_ends_only_its_own_flow_whose_writes_a_later_failure_still_undoes() {
    let events = Events::new();
    let (mut inner, _) = Flow::builder::<()>("inner");
    let lock = inner.add(events.write("lock", (), 10));
    let done = inner.add(Step::returning("done", lock));
    inner.add(events.write("never", done, 10));
    let (mut flow, _) = Flow::builder::<()>("outer");
    let inner = flow.add(Step::nested("inner", (), &inner.build(()).unwrap()));
    flow.add(failing("next", inner, 10));
    let run = flow.build(()).unwrap().run(()).await;
    assert_eq!((run.status(), events.seen().as_str()), (Status::Failed, "inner/lock@10 undo-inner/lock@30"));
}

#[tokio::test(start_paused = true)]
async fn the_first_of_two_returns_wins_even_once_the_deadline_has_passed() {
    let (mut flow, _) = Flow::builder::<()>("two");
    let slow = flow.add(Step::new("slow", (), |_, ()| after(100, ())).optional());
    flow.add(Step::returning("one", constant(1)).after(slow));
    flow.add(Step::returning("two", constant(2)).after(slow));
    let run = flow.deadline(ms(10)).build(constant(3)).unwrap().run(()).await;
    assert_eq!((run.status(), run.result().unwrap()), (Status::Degraded, &1));
    assert_eq!(outcomes(&run), "slow degraded, one succeeded, two skipped");
}

#[tokio::test(start_paused = true)]
async fn a_step_that_a_return_skipped_is_settled_without_a_value() {
    let (mut flow, _) = Flow::builder::<()>("usual");
    let slow = flow.step("slow", (), |_, ()| after(100, 1));
    let each =
        flow.for_each(constant(vec![1, 2]), |item| Step::new("each", item, |_, item| after(100, item)));
    flow.add(with_return(Step::new("done", (), async |_, ()| Ok(()))));
    let (slow, each) =
        flow.build((slow.settled(), each.settled())).unwrap().run(()).await.into_result().unwrap();
    assert_eq!(
        (slow.outcome, slow.value, each.outcome, each.value),
        (Outcome::Skipped, None, Outcome::Skipped, None)
    );
}

#[test]
fn a_write_beside_a_return_and_a_return_of_another_type_are_build_errors() {
    let write = |name| Step::new(name, (), async |_, ()| Ok(())).writes();
    let (mut inner, _) = Flow::builder::<()>("inner");
    inner.add(write("put"));
    let (mut flow, _) = Flow::builder::<()>("f");
    let check = flow.step("check", (), async |_, ()| Ok(()));
    flow.add(Step::returning("done", check));
    flow.add(Step::nested("save", check, &inner.build(()).unwrap()));
    assert_eq!(
        flow.build(()).unwrap_err().to_string(),
        "flow `f`: step `save/put` writes, and is neither before nor after `done`, which returns: order the two with \
         `after`"
    );

    let (mut flow, _) = Flow::builder::<()>("f");
    flow.add(Step::returning("done", constant(1_u8)));
    assert_eq!(
        flow.build(constant(true)).unwrap_err().to_string(),
        "flow `f`: step `done`: it returns a `u8`, but the flow's output is a `bool`"
    );

    let (mut flow, items) = Flow::builder::<Vec<()>>("f");
    flow.for_each(items, |item| Step::returning("done", item));
    assert!(flow.build(()).unwrap_err().to_string().ends_with("cannot return"));
}

#[tokio::test(start_paused = true)]
async fn exactly_one_branch_runs_even_if_the_condition_changes_its_mind() {
    static IS_ON: AtomicBool = AtomicBool::new(true);
    let (mut flow, _) = Flow::builder::<()>("choice");
    let value = flow.if_else(
        ().map(|()| IS_ON.fetch_not(Ordering::Relaxed)),
        Step::new("new", (), |_, ()| after(10, 1)),
        Step::new("old", (), |_, ()| fail_after(20, "down")).fallback(|_| 2),
    );
    let next = flow.step("next", value, async |_, value| Ok(value * 10));
    let flow = flow.build((next, value.settled().map(|settled| settled.outcome))).unwrap();
    let run = flow.run(()).await;
    assert_eq!(outcomes(&run), "new succeeded, old skipped, next succeeded");
    assert_eq!(run.into_result().unwrap(), (10, Outcome::Succeeded));
    let run = flow.run(()).await;
    assert_eq!(outcomes(&run), "new skipped, old degraded, next succeeded");
    assert_eq!(run.into_result().unwrap(), (20, Outcome::Degraded));
}

#[tokio::test(start_paused = true)]
async fn a_return_needs_no_slot_of_the_pool_that_its_flow_was_given() {
    let pool = Pool::builder("one").limit(1).queue(0).build().unwrap();
    let (mut inner, _) = Flow::builder::<()>("inner");
    let slow = inner.step("slow", (), |_, ()| after(100, 1));
    inner.add(Step::returning("done", constant(2)));
    let (mut flow, _) = Flow::builder::<()>("outer");
    let value = flow.add(Step::nested("inner", (), &inner.build(slow).unwrap()).pool(&pool));
    assert_eq!(flow.build(value).unwrap().run(()).await.into_result().unwrap(), 2);
}

#[tokio::test(start_paused = true)]
async fn an_undo_sees_a_skipped_step_as_its_work_did_although_the_flow_has_returned() {
    let (mut inner, _) = Flow::builder::<()>("inner");
    let coupon = inner.add(Step::new("coupon", (), async |_, ()| Ok(5)).when(().map(|()| false)));
    let seen = coupon.settled().map(|coupon| coupon.value);
    let hold = inner.add(Step::new("hold", seen, async |_, seen| Ok(seen)).undo(async |_, seen, held| {
        assert_eq!((seen, held), (Some(None), Some(Some(None))));
        Ok(())
    }));
    inner.add(Step::returning("done", hold));
    let (mut flow, input) = Flow::builder::<()>("outer");
    let inner = flow.add(Step::nested("inner", input, &inner.build(hold).unwrap()));
    let last = flow.step("last", inner, async |_, _| Err::<(), _>("closed".into()));
    assert_eq!(flow.build(last).unwrap().run(()).await.status(), Status::Failed);
}
