//! What bounds a run around its waits and loops: in memory, and on both topologies.

use std::time::Duration;

use stepweave::unstable::journal::{Exit, Mode, QueuedFor, run_journalled};
use stepweave::{
    ErrorKind, Flow, Loop, Needs, Retry, Run, RunOptions, Signal, Signals, Status, Step, StepError,
};
use tokio::time::{Instant, sleep_until};

use crate::Numbers;
use crate::restarts::stored;
use crate::scenario::{BOTH, Backend, DAY, HOUR, Scenario, Topology, secs, succeeds};

const DECISION: Signal<u64> = Signal::new("decision");

/// `None` is a run in memory.
const EVERYWHERE: [Option<Topology>; 3] = [None, Some(Topology::Local), Some(Topology::Distributed)];

/// Runs a flow, and sends it a 7 under each of these names at this second.
async fn run_in(
    place: Option<Topology>,
    flow: Flow<u64, u64>,
    names: &[&'static str],
    second: u64,
) -> Run<u64> {
    let time = Instant::now() + secs(second);
    if let Some(topology) = place {
        let mut scenario = Scenario::new(topology, flow);
        for name in names {
            scenario.send_at(time, name, 7);
        }
        return scenario.run().await;
    }
    let signals = Signals::new();
    let run = tokio::spawn(flow.run_with(0, RunOptions::new().signals(&signals)));
    sleep_until(time).await;
    for name in names {
        signals.send(&Signal::new(name), 7_u64).unwrap();
    }
    run.await.unwrap()
}

fn cause(run: &Run<u64>) -> String {
    run.result().unwrap_err().cause().to_string()
}

#[tokio::test(start_paused = true)]
async fn a_reminder_in_flight_does_not_use_up_the_deadline_that_follows_its_wait() {
    for (names, output) in [(&["decision"][..], 7), (&[], 0)] {
        for place in EVERYWHERE {
            let (backend, (mut flow, _)) = (Backend::new(), Flow::builder::<u64>("approval"));
            let decision = Step::signal("decision", &DECISION, secs(HOUR + 2))
                .remind(secs(HOUR), (), |_| backend.step("remind", 20, succeeds).writes())
                .recover((), async |_, (), _| {
                    tokio::time::sleep(secs(1)).await;
                    Ok(0)
                });
            let decision = flow.add(decision);
            flow.add(backend.step("pay", 8, succeeds).after(decision));
            let run = run_in(place, flow.deadline(secs(10)).build(decision).unwrap(), names, HOUR + 1).await;
            assert_eq!(run.result().ok(), Some(&output), "{place:?}: {run:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_reminder_is_not_tried_again_once_its_wait_is_over() {
    // The signal comes during an attempt, or in the pause after one.
    for attempt_takes in [2, 0] {
        for place in EVERYWHERE {
            let (backend, (mut flow, _)) = (Backend::new(), Flow::builder::<u64>("approval"));
            let decision =
                flow.add(Step::signal("decision", &DECISION, secs(DAY)).remind(secs(HOUR), (), |_| {
                    let in_doubt = |_: &_| Err(StepError::from("no reply").with_retry_after(secs(3)));
                    backend.step("remind", attempt_takes, in_doubt).writes().retry(Retry::until_timeout())
                }));
            let run = run_in(place, flow.build(decision).unwrap(), &["decision"], HOUR + 1).await;
            assert_eq!(
                (run.status(), backend.seconds("decision/remind/0")),
                (Status::Succeeded, vec![HOUR]),
                "{place:?}"
            );
            assert_eq!(run.report().elapsed.as_secs(), HOUR + attempt_takes.max(1));
        }
    }
}

/// Up to 100 rounds, each of a wait and then 4 s of work, with a deadline of 10 s.
fn rounds_of<T: stepweave::Data>(wait: impl FnOnce(stepweave::Handle<u64>) -> Step<(), T>) -> Flow<u64, u64> {
    let (mut round, number) = Flow::builder::<u64>("round");
    let wait = round.add(wait(number));
    round.add(Backend::new().step("work", 4, succeeds).after(wait));
    let round = round.build(number.map(|number| number + 1)).unwrap();
    let (mut flow, _) = Flow::builder::<u64>("rounds");
    let rounds = Loop::until(|&count| count == 100)
        .keep_last(|given| Step::nested("rounds", given.map(|given| u64::from(given.number)), &round));
    let rounds = flow.add(rounds);
    flow.deadline(secs(10)).build(rounds).unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_loop_of_waits_that_take_no_time_keeps_to_the_deadline() {
    for place in EVERYWHERE {
        let run = run_in(place, rounds_of(|_| Step::sleep("wait", Duration::ZERO)), &[], 0).await;
        assert_eq!(cause(&run), "the run's deadline of 10s passed", "{place:?}");
        assert_eq!(run.report().elapsed.as_secs(), 10);

        let run = run_in(place, rounds_of(|_| Step::sleep("wait", Duration::from_millis(1))), &[], 0).await;
        assert_eq!(run.result().ok(), Some(&100), "{place:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_round_that_waits_for_an_earlier_rounds_signal_fails_and_early_signals_renew_the_deadline() {
    let names = Vec::from_iter((0..100).map(|key| &*DECISION.keyed(key).name().to_owned().leak()));
    for (cycle, fails_in) in [(1, Some(1)), (3, Some(3)), (20, Some(51)), (100, None)] {
        for place in EVERYWHERE {
            let flow = rounds_of(|number| {
                Step::keyed_signal("wait", &DECISION, number.map(move |number| number % cycle), secs(DAY))
            });
            let run = run_in(place, flow, &names, 0).await;
            let failed = run.result().err().and_then(|error| error.step());
            assert_eq!(
                failed,
                fails_in.map(|round| format!("rounds/{round}/wait")).as_deref(),
                "{place:?}: {run:?}"
            );
            assert!(failed.is_none() || cause(&run).contains("`iteration`"), "{run:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn past_a_commit_a_cancel_ends_a_loop_at_its_next_round_and_a_retry_goes_on() {
    for (round_takes, every) in [(2, 0), (0, 2), (2, 60)] {
        for topology in BOTH {
            let (backend, (mut flow, _)) = (Backend::new(), Flow::builder::<u64>("order"));
            let pay = flow.add(backend.step("pay", 0, succeeds).commit());
            let poll = Loop::until(|&second: &u64| second > 100)
                .every(secs(every))
                .keep_last(|_| backend.step("poll", round_takes, |call| Ok(call.second)));
            let poll = flow.add(poll.fallback(|_| 0).after(pay));
            let mut scenario = Scenario::new(topology, flow.build(poll).unwrap()).cancelled_at(1);
            let run = scenario.run().await;
            let ended = (run.status(), run.result().unwrap_err().kind(), run.report().elapsed.as_secs());
            assert_eq!(ended, (Status::Stuck, ErrorKind::Cancelled, 2), "{topology:?}");
            assert_eq!(scenario.retry().await.status(), Status::Succeeded, "{topology:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_wait_that_began_beside_a_commit_outlasts_expires_and_keeps_its_own_timeout() {
    for names in [&["decision"][..], &[]] {
        for place in EVERYWHERE {
            let (mut flow, _) = Flow::builder::<u64>("order");
            flow.add(Backend::new().step("pay", 1, succeeds).commit());
            flow.add(Step::sleep("nap", secs(2 * DAY)));
            let decision = flow.add(Step::signal("decision", &DECISION, secs(3 * DAY)));
            let run = run_in(place, flow.expires(secs(HOUR)).build(decision).unwrap(), names, DAY).await;
            let ended = (run.status(), run.report().elapsed.as_secs());
            if names.is_empty() {
                assert_eq!(ended, (Status::Stuck, 3 * DAY), "{place:?}");
                assert_eq!(cause(&run), "the signal `decision` did not come within 3days");
            } else {
                assert_eq!(ended, (Status::Succeeded, 2 * DAY), "{place:?}");
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_run_that_takes_its_signal_after_it_has_expired_fails() {
    for topology in BOTH {
        let (mut flow, _) = Flow::builder::<u64>("offer");
        let decision = flow.add(Step::signal("decision", &DECISION, secs(3 * DAY)));
        let flow = flow.expires(secs(DAY)).build(decision).unwrap();
        let mut scenario = Scenario::new(topology, flow).down(HOUR..3 * DAY);
        scenario.send_at(scenario.at(2 * DAY), "decision", 7);
        assert_eq!(cause(&scenario.run().await), "the run expired after 1day", "{topology:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn expires_counts_the_time_in_the_queue_and_no_step_or_fallback_begins_after_it() {
    for (queued, calls, ends_at) in [(50, 1, 10), (60, 0, 0), (DAY, 0, 0)] {
        let (backend, (mut flow, _)) = (Backend::new(), Flow::builder::<u64>("offer"));
        let work =
            backend.step("work", 20, succeeds).recover((), async |_, (), _| panic!("the fallback ran"));
        let work = flow.add(work);
        let stored = stored(flow.expires(secs(60)).build(work).unwrap());
        let options = RunOptions::new().value(QueuedFor(secs(queued)));
        let mut journal = stored.journal();
        let exit =
            run_journalled(&stored.flow, 0, options, stored.saved_run(), &Numbers, Mode::Local(&mut journal));
        let Exit::Ended(run) = exit.await.unwrap() else { panic!("the run has not ended") };
        assert_eq!(cause(&run), "the run expired after 1m");
        assert_eq!((backend.calls("work").len(), run.report().elapsed.as_secs()), (calls, ends_at));
    }
}

#[tokio::test(start_paused = true)]
async fn a_wait_does_not_begin_while_the_store_cannot_be_written() {
    let (mut flow, _) = Flow::builder::<u64>("order");
    let ask = flow.add(Backend::new().step("ask", 2, succeeds));
    let decision = flow.add(Step::signal("decision", &DECISION, secs(10)).after(ask));
    let mut scenario = Scenario::new(Topology::Local, flow.build(decision).unwrap());
    scenario.cluster.stored.disk_full = Some(scenario.at(1)..scenario.at(60));
    let sent = scenario.send_at(scenario.at(65), "decision", 7);
    assert_eq!((scenario.run().await.result().ok(), sent.await.unwrap()), (Some(&7), true));
}
