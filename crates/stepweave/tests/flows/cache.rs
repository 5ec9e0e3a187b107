//! Steps with a cache.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures_util::future::{join, join_all};
use stepweave::{Breaker, BreakerState, Cache, CacheUse, Flow, Run, Status, Step, StepError};
use tokio::time::{sleep, timeout};

use crate::support::*;

type Get = Step<u64, usize>;

fn cache() -> Cache<u64, usize> {
    Cache::new(ms(1000), 1 << 20, |_, _| 0)
}

/// Answers the calls that it gets with their numbers, from 1, as `script` says: how long each takes, and its error.
#[derive(Clone)]
struct Backend {
    script: fn(usize) -> (u64, Option<StepError>),
    calls: Arc<AtomicUsize>,
    /// Each call in flight holds a clone.
    in_flight: Arc<()>,
}

impl Backend {
    fn new(script: fn(usize) -> (u64, Option<StepError>)) -> Self {
        Self { script, calls: Arc::default(), in_flight: Arc::default() }
    }

    fn flow(&self, cache: &Cache<u64, usize>, policies: impl FnOnce(Get) -> Get) -> Flow<u64, usize> {
        let (script, calls, in_flight) =
            (self.script, Arc::clone(&self.calls), Arc::downgrade(&self.in_flight));
        let (mut flow, id) = Flow::builder::<u64>("page");
        let get = Step::new("get", id, async move |_, _| {
            let _in_flight = in_flight.upgrade();
            let number = calls.fetch_add(1, Ordering::SeqCst) + 1;
            let (millis, error) = script(number);
            sleep(ms(millis)).await;
            error.map_or(Ok(number), Err)
        });
        let value = flow.add(policies(get.cache(cache, |_, id| *id)));
        flow.build(value).unwrap()
    }

    fn calls(&self) -> usize {
        self.calls.load(Ordering::SeqCst)
    }

    fn in_flight(&self) -> usize {
        Arc::strong_count(&self.in_flight) - 1
    }
}

fn seen(run: &Run<usize>) -> String {
    let result = run.result().map_or_else(|error| error.cause().to_string(), ToString::to_string);
    format!("{} {result}", run.report().steps[0].cache.unwrap())
}

async fn late(millis: u64, flow: &Flow<u64, usize>) -> String {
    sleep(ms(millis)).await;
    seen(&flow.run(1).await)
}

#[tokio::test(start_paused = true)]
async fn a_value_is_used_for_its_key_until_the_readers_ttl_has_passed() {
    let (backend, cache) = (Backend::new(|_| (10, None)), cache());
    let flow = backend.flow(&cache, |get| get);
    assert_eq!(seen(&flow.run(1).await), "miss 1");
    sleep(ms(999)).await;
    let hit = flow.run(1).await;
    assert_eq!((&*seen(&hit), hit.report().steps[0].attempts), ("hit 1", 0));
    sleep(ms(1)).await;
    assert_eq!(seen(&backend.flow(&cache.clone().ttl(ms(2000)), |get| get).run(1).await), "hit 1");
    assert_eq!(seen(&flow.run(1).await), "miss 2");
    assert_eq!(seen(&flow.run(2).await), "miss 3");
}

#[tokio::test(start_paused = true)]
async fn a_hundred_equal_calls_are_one_with_its_retries() {
    let backend = Backend::new(|call| (10, (call == 1).then(|| "down".into())));
    let flow = backend.flow(&cache(), |get| get.retry(2));
    let runs = join_all((0..100).map(|_| flow.run(1))).await;
    assert_eq!(seen(&runs[0]), "miss 2");
    assert!(runs[1..].iter().all(|run| seen(run) == "shared 2"));
    assert_eq!(backend.calls(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_call_outlasts_its_first_caller_whether_that_leaves_or_times_out() {
    for times_out in [false, true] {
        let (backend, cache) = (Backend::new(|_| (100, None)), cache());
        let first = backend.flow(&cache, |get| if times_out { get.timeout(ms(20)) } else { get });
        let patient = backend.flow(&cache, |get| get.timeout(ms(500)));
        let others = join(late(10, &patient), late(50, &patient));
        let (first, (second, third)) = join(timeout(ms(30), first.run(1)), others).await;
        assert_eq!(first.ok().as_ref().map(seen), times_out.then(|| "miss timed out after 20ms".into()));
        assert_eq!([second, third, late(0, &patient).await], ["shared 1", "shared 1", "hit 1"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_that_keeps_to_its_first_callers_deadline_is_made_again_once_for_the_others() {
    let backend =
        Backend::new(|call| if call == 1 { (20, Some("deadline exceeded".into())) } else { (50, None) });
    let cache = cache();
    let (hasty, patient) = (backend.flow(&cache, |get| get.timeout(ms(20))), backend.flow(&cache, |get| get));
    let (_, mut others) = join(hasty.run(1), join_all((0..3).map(|_| late(10, &patient)))).await;
    others.sort();
    assert_eq!(others, ["miss 2", "shared 2", "shared 2"]);
}

#[tokio::test(start_paused = true)]
async fn a_call_that_gives_up_shortly_before_its_first_callers_deadline_is_made_again_once() {
    let backend =
        Backend::new(|call| if call == 1 { (270, Some("no login yet".into())) } else { (50, None) });
    let cache = cache();
    let (hasty, patient) =
        (backend.flow(&cache, |get| get.timeout(ms(300))), backend.flow(&cache, |get| get));
    let (_, mut others) = join(hasty.run(1), join_all((0..3).map(|_| late(10, &patient)))).await;
    others.sort();
    assert_eq!(others, ["miss 2", "shared 2", "shared 2"]);
}

#[tokio::test(start_paused = true)]
async fn a_late_call_does_not_undo_what_a_later_one_has_found() {
    fn answer(millis: u64, is_refused: bool) -> (u64, Option<StepError>) {
        (millis, is_refused.then(|| StepError::from("forbidden").permanent()))
    }
    let cases = [
        (Backend::new(|call| answer(if call == 1 { 800 } else { 10 }, false)), "hit 2"),
        (Backend::new(|call| answer(if call == 1 { 800 } else { 10 }, call > 1)), "miss forbidden"),
        (Backend::new(|call| answer(if call == 1 { 800 } else { 10 }, call == 1)), "hit 2"),
    ];
    for (backend, expected) in cases {
        let cache = cache();
        let hasty = backend.flow(&cache, |get| get.timeout(ms(100)));
        let patient = backend.flow(&cache, |get| get);
        join_all([late(0, &hasty), late(50, &patient), late(300, &hasty)]).await;
        assert_eq!(late(0, &patient).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_stops_when_its_last_waiter_leaves() {
    let backend = Backend::new(|_| (100, None));
    let flow = backend.flow(&cache(), |get| get);
    let watch = async {
        sleep(ms(20)).await;
        backend.in_flight()
    };
    let (_, in_flight) = join(join(timeout(ms(10), flow.run(1)), timeout(ms(30), flow.run(1))), watch).await;
    assert_eq!((in_flight, backend.in_flight()), (1, 0));
    assert_eq!(late(0, &flow).await, "miss 2");
}

#[tokio::test(start_paused = true)]
async fn a_stream_of_waiters_does_not_keep_a_hung_call_for_ever() {
    let backend = Backend::new(|call| (if call == 1 { 1_000_000 } else { 10 }, None));
    let flow = backend.flow(&cache(), |get| get.timeout(ms(100)));
    let runs = join_all((0..4).map(|index| late(index * 60, &flow))).await;
    assert_eq!(runs, ["miss timed out after 100ms", "shared timed out after 100ms", "miss 2", "hit 2"]);
}

#[tokio::test(start_paused = true)]
async fn an_error_or_an_unshareable_value_goes_to_its_own_caller_alone() {
    let backend = Backend::new(|call| (10, (call == 1).then(|| "down".into())));
    let flow = backend.flow(&cache(), |get| get);
    let mut runs = join_all((0..3).map(|index| late(index, &flow))).await;
    runs.sort();
    assert_eq!(runs, ["miss 2", "miss 3", "miss down"]);

    let flow = Backend::new(|_| (10, None)).flow(&cache().share_if(|_| false), |get| get);
    let mut runs = join_all((0..3).map(|index| late(index, &flow))).await;
    runs.sort();
    assert_eq!(runs, ["miss 1", "miss 2", "miss 3"]);
    let (_, second) = join(flow.run(1), flow.run(1)).await;
    assert_eq!(second.report().elapsed, ms(10), "it no longer waits for a call that it cannot share");
}

#[tokio::test(start_paused = true)]
async fn a_stale_value_stands_in_only_for_a_failure_and_degrades_the_step() {
    let backend = Backend::new(|call| match call {
        1 | 2 => (0, None),
        3 => (1_000_000, None),
        _ => (0, Some("down".into())),
    });
    let cache = cache().stale(ms(5000));
    let flow = backend.flow(&cache, |get| get.timeout(ms(100)));
    assert_eq!([late(0, &flow).await, late(2000, &flow).await], ["miss 1", "miss 2"]);
    sleep(ms(2000)).await;
    for cause in ["timed out after 100ms", "down"] {
        let run = flow.run(1).await;
        assert_eq!((&*seen(&run), run.status()), ("stale 2", Status::Degraded));
        assert_eq!(run.report().steps[0].error.as_ref().unwrap().message, cause);
    }
    let with_fallback = backend.flow(&cache, |get| get.fallback(|_| 0));
    assert_eq!(late(0, &with_fallback).await, "stale 2");
    assert_eq!([late(4000, &flow).await, late(0, &with_fallback).await], ["miss down", "miss 0"]);
}

#[tokio::test(start_paused = true)]
async fn a_refusal_is_not_hidden_by_a_stale_value_then_or_later() {
    let backend = Backend::new(|call| match call {
        1 => (0, None),
        2 => (0, Some(StepError::from("forbidden").permanent())),
        _ => (0, Some("down".into())),
    });
    let flow = backend.flow(&cache().stale(ms(5000)), |get| get);
    let runs = [late(0, &flow).await, late(2000, &flow).await, late(0, &flow).await];
    assert_eq!(runs, ["miss 1", "miss forbidden", "miss down"]);
}

#[tokio::test(start_paused = true)]
async fn a_breaker_counts_timeouts_behind_a_cache_and_refuses_no_hit() {
    let backend = Backend::new(|call| (if call == 1 { 0 } else { 1_000_000 }, None));
    let breaker = Breaker::builder("shop").min_calls(3).build().unwrap();
    let flow = backend.flow(&cache(), |get| get.breaker(&breaker).timeout(ms(10)));
    for id in 1..=3 {
        drop(flow.run(id).await);
    }
    assert_eq!(breaker.state(), BreakerState::Open);
    assert_eq!(late(0, &flow).await, "hit 1");
}

#[tokio::test(start_paused = true)]
async fn a_hedge_is_a_second_call_and_not_a_second_waiter() {
    let backend = Backend::new(|call| (if call == 1 { 1000 } else { 10 }, None));
    assert_eq!(late(0, &backend.flow(&cache(), |get| get.hedge(ms(20)))).await, "miss 2");
}

#[tokio::test(start_paused = true)]
async fn a_cache_stays_within_its_bytes() {
    let cache = Cache::new(ms(1000), 10_000, |&id: &u64, _: &usize| if id == 0 { 10_000 } else { 1000 });
    let flow = Backend::new(|_| (0, None)).flow(&cache, |get| get);
    for id in 1..100 {
        drop(flow.run(id).await);
        assert!((1000..=10_000).contains(&cache.bytes()), "{}", cache.bytes());
    }
    for (id, again) in [(99, CacheUse::Hit), (0, CacheUse::Miss), (0, CacheUse::Miss)] {
        assert_eq!(flow.run(id).await.report().steps[0].cache, Some(again));
    }
}

#[tokio::test(start_paused = true)]
async fn a_value_that_was_read_before_a_removal_is_not_kept() {
    let cache = cache();
    let flow = Backend::new(|_| (10, None)).flow(&cache, |get| get);
    let remove = async {
        sleep(ms(5)).await;
        cache.remove(&1);
    };
    assert_eq!(join(late(0, &flow), remove).await.0, "miss 1");
    assert_eq!(late(0, &flow).await, "miss 2");
    cache.remove(&1);
    assert_eq!(late(0, &flow).await, "miss 3");
}

#[test]
fn only_a_read_can_have_a_cache() {
    let writes: [fn(Get) -> Get; 3] = [Step::writes, Step::commit, |get| get.undo(async |_, _, _| Ok(()))];
    for write in writes {
        let (mut flow, id) = Flow::builder::<u64>("page");
        flow.add(write(Step::new("get", id, async |_, _| Ok(0)).cache(&cache(), |_, id| *id)));
        assert!(flow.build(()).unwrap_err().to_string().contains("only for reads"));
    }
}
