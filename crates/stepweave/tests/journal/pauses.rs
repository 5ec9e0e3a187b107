//! Long retry pauses, of work and of undos, on both topologies.

use stepweave::unstable::journal::shorten_journal;
use stepweave::{ErrorKind, Flow, Outcome, Retry, Status, Step, StepError, UndoStatus};

use crate::distributed::Cluster;
use crate::flows::Dice;
use crate::scenario::{
    BOTH, Backend, Call, DAY, HOUR, Scenario, Topology, is_down, is_refused, secs, succeeds,
};

/// Asks for a pause of exactly a minute.
fn is_busy(_: &Call) -> Result<u64, StepError> {
    Err(StepError::from("busy").no_effect().with_retry_after(secs(60)))
}

fn is_silent(_: &Call) -> Result<u64, StepError> {
    Err(StepError::from("no reply").outcome_unknown().with_retry_after(secs(60)))
}

fn only(step: Step<(), u64>, deadline: u64) -> Flow<u64, u64> {
    let (mut flow, _) = Flow::builder::<u64>("one");
    let step = flow.add(step);
    flow.deadline(secs(deadline)).build(step).unwrap()
}

fn unless_in_doubt(retry: Retry) -> Retry {
    retry.when(|error| !error.is_outcome_unknown())
}

#[tokio::test(start_paused = true)]
async fn a_long_pause_parks_and_its_attempts_are_counted_across_a_restart() {
    for topology in BOTH {
        let backend = Backend::new();
        let flow = only(backend.step("send", 0, is_busy).retry(4), HOUR);
        let mut scenario = Scenario::new(topology, flow).down(70..80);
        let run = scenario.run().await;
        let calls = Vec::from_iter(backend.calls("send").iter().map(|call| (call.attempt, call.second)));
        assert_eq!(calls, [(1, 0), (2, 60), (3, 120), (4, 180)], "{topology:?}");
        assert_eq!(scenario.parks(), 4, "once for each pause, and again after the restart");
        let step = &run.report().steps[0];
        let log = Vec::from_iter(step.attempt_log.iter().map(|attempt| (attempt.number, attempt.outcome)));
        assert_eq!(
            (step.attempts, log),
            (4, Vec::from_iter((1..=4).map(|number| (number, Outcome::Failed))))
        );
        assert_eq!(run.result().unwrap_err().cause().to_string(), "busy");
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_that_allows_no_repeat_goes_on_after_a_restart_in_a_pause_but_not_in_an_attempt() {
    for (outage, expected) in [(30..40, (Status::Succeeded, 2)), (65..66, (Status::Stuck, 2))] {
        for topology in BOTH {
            let backend = Backend::new();
            let pay = backend.step("pay", 3, |call| if call.attempt == 1 { is_busy(call) } else { Ok(1) });
            let flow = only(pay.commit().retry(unless_in_doubt(Retry::attempts(5))), HOUR);
            let run = Scenario::new(topology, flow).down(outage.clone()).run().await;
            assert_eq!((run.status(), backend.calls("pay").len()), expected, "{topology:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_unknown_outcome_is_remembered_across_a_pause() {
    for topology in BOTH {
        let backend = Backend::new();
        let hold = backend
            .step("hold", 0, |call| if call.attempt == 1 { is_silent(call) } else { is_refused(call) });
        let flow = only(backend.undone(hold, succeeds).retry(2), HOUR);
        let run = Scenario::new(topology, flow).down(10..20).run().await;
        assert!(backend.calls("hold")[1].follows_unknown_outcome);
        assert_eq!((run.status(), run.report().steps[0].undo), (Status::Failed, Some(UndoStatus::Done)));
    }
}

#[tokio::test(start_paused = true)]
async fn pauses_count_against_a_deadline_and_a_timeout_but_an_outage_does_not() {
    for (timeout, deadline) in [(HOUR, 150), (150, HOUR)] {
        for topology in BOTH {
            let backend = Backend::new();
            let flow = only(backend.step("send", 0, is_busy).retry(100).timeout(secs(timeout)), deadline);
            Scenario::new(topology, flow).down(10..20).run().await.into_result().unwrap_err();
            assert_eq!(backend.seconds("send"), [0, 60, 120], "{topology:?}");

            let backend = Backend::new();
            let flow = only(backend.step("send", 0, is_busy).retry(100).timeout(secs(timeout)), deadline);
            Scenario::new(topology, flow).down(10..1000).run().await.into_result().unwrap_err();
            let expected: &[u64] = if timeout < deadline { &[0, 1000, 1060] } else { &[0, 1000, 1060, 1120] };
            assert_eq!(backend.seconds("send"), expected, "{topology:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_cancel_ends_a_pause_at_once_and_undoes_a_write_that_is_in_doubt() {
    type Answer = fn(&Call) -> Result<u64, StepError>;
    for (answer, undone_at) in [(is_busy as Answer, vec![]), (is_silent, vec![10])] {
        for topology in BOTH {
            let backend = Backend::new();
            let flow = only(backend.undone(backend.step("hold", 0, answer), succeeds).retry(9), HOUR);
            let run = Scenario::new(topology, flow).cancelled_at(10).run().await;
            assert_eq!(
                (run.status(), run.report().elapsed.as_secs()),
                (Status::Cancelled, 10),
                "{topology:?}"
            );
            assert_eq!((backend.seconds("hold"), &backend.seconds("undo hold")), (vec![0], &undone_at));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_commit_that_pauses_is_cancelled_if_it_took_no_effect_and_is_stuck_if_it_may_have() {
    type Answer = fn(&Call) -> Result<u64, StepError>;
    for (answer, status) in [(is_busy as Answer, Status::Cancelled), (is_silent, Status::Stuck)] {
        for topology in BOTH {
            let (backend, (mut flow, _)) = (Backend::new(), Flow::builder::<u64>("order"));
            let hold = flow.add(backend.undone(backend.step("hold", 0, succeeds), succeeds));
            let pay = flow.add(backend.step("pay", 0, answer).commit().retry(9).after(hold));
            let flow = flow.deadline(secs(HOUR)).build(pay).unwrap();
            let run = Scenario::new(topology, flow).cancelled_at(10).run().await;
            assert_eq!((run.status(), run.report().elapsed.as_secs()), (status, 10), "{topology:?}");
            assert_eq!(backend.calls("undo hold").len(), usize::from(status == Status::Cancelled));
        }
    }
}

/// Its second step fails at once, so the first is undone.
fn failing_after(backend: &Backend, hold: Step<(), u64>) -> Flow<u64, u64> {
    let (mut flow, _) = Flow::builder::<u64>("order");
    let hold = flow.add(hold);
    let create = flow.add(backend.step("create", 0, is_refused).after(hold));
    flow.deadline(secs(30)).build(create).unwrap()
}

#[tokio::test(start_paused = true)]
async fn an_undo_outlasts_an_outage_of_its_backend_and_is_parked_after_the_first_seconds() {
    for topology in BOTH {
        let backend = Backend::new();
        let undo = |call: &Call| if call.second < 60 { is_down(call) } else { Ok(1) };
        let flow = failing_after(&backend, backend.undone(backend.step("hold", 0, succeeds), undo));
        let mut scenario = Scenario::new(topology, flow).cancelled_at(20);
        assert_eq!(scenario.run().await.status(), Status::Failed, "{topology:?}");
        let tried = backend.seconds("undo hold");
        assert!(tried[..4] == [0; 4] && (60..=80).contains(tried.last().unwrap()), "{tried:?}");
        assert!(tried.windows(2).all(|pair| pair[0] < 8 || pair[1] - pair[0] > 5), "{tried:?}");
        assert!(scenario.parks() >= 3);
    }
}

#[tokio::test(start_paused = true)]
async fn an_undo_gives_up_after_an_hour_of_trying_or_at_its_own_timeout() {
    for (timeout, outage, gives_up_at) in [(None, 0, HOUR), (None, DAY, DAY + HOUR), (Some(100), 0, 100)] {
        for topology in BOTH {
            let backend = Backend::new();
            let hold = backend.undone(backend.step("hold", 0, succeeds), is_down);
            let hold = timeout.into_iter().map(secs).fold(hold, Step::undo_timeout);
            let mut scenario = Scenario::new(topology, failing_after(&backend, hold)).down(20..20 + outage);
            let run = scenario.run().await;
            let step = &run.report().steps[0];
            assert_eq!((run.status(), step.undo), (Status::Stuck, Some(UndoStatus::Failed)), "{topology:?}");
            assert!(step.undo_error.as_ref().unwrap().message.contains("the backend is down"));
            let ended = run.report().elapsed.as_secs();
            assert!((gives_up_at - 15..=gives_up_at + 1).contains(&ended), "{topology:?}: {ended}");
            let attempts = backend.calls("undo hold").len() as u32;
            assert_eq!(step.undo_attempt_log.last().unwrap().number, attempts);
            assert!(attempts < 200, "{attempts}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_undo_that_is_never_answered_is_tried_again_only_if_it_may_be_repeated() {
    for (may_repeat, expected) in [(true, (Status::Failed, 2)), (false, (Status::Stuck, 1))] {
        for topology in BOTH {
            let backend = Backend::new();
            let hold = backend.step("hold", 0, succeeds).undo(async |cx, (), _| {
                if cx.attempt() == 1 { std::future::pending().await } else { Ok(()) }
            });
            let hold =
                if may_repeat { hold } else { hold.undo_retry(unless_in_doubt(Retry::until_timeout())) };
            let run = Scenario::new(topology, failing_after(&backend, hold)).run().await;
            let log = &run.report().steps[0].undo_attempt_log;
            assert_eq!((run.status(), log.len()), expected, "{topology:?}");
            assert_eq!((log[0].ran, log[0].error.as_ref().unwrap().kind), (secs(30), ErrorKind::Timeout));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_operators_retry_begins_the_attempts_again() {
    for topology in BOTH {
        let (backend, (mut flow, _)) = (Backend::new(), Flow::builder::<u64>("order"));
        let pay = flow.add(backend.step("pay", 0, succeeds).commit());
        let ship = backend.step("ship", 0, |call| if call.second < 100 { is_busy(call) } else { Ok(1) });
        let ship = flow.add(ship.writes().retry(2).timeout(secs(HOUR)).after(pay));
        let mut scenario = Scenario::new(topology, flow.build(ship).unwrap());
        assert_eq!(scenario.run().await.status(), Status::Stuck);
        assert_eq!(scenario.retry().await.status(), Status::Succeeded, "{topology:?}");
        assert_eq!(Vec::from_iter(backend.calls("ship").iter().map(|call| call.attempt)), [1, 2, 1, 2]);
    }
}

fn thousand_pauses(backend: &Backend) -> Flow<u64, u64> {
    let poll = backend.step("poll", 0, |call| if call.attempt <= 1000 { is_busy(call) } else { Ok(1) });
    only(poll.retry(Retry::until_timeout()), 2 * DAY)
}

#[tokio::test(start_paused = true)]
async fn a_thousand_pauses_leave_a_short_journal() {
    let mut scenario = Scenario::new(Topology::Local, thousand_pauses(&Backend::new()));
    let run = scenario.run().await;
    let step = &run.report().steps[0];
    assert_eq!((step.outcome, step.attempts), (Outcome::Succeeded, 1001));
    assert_eq!((step.attempt_log[0].number, step.attempt_log.last().unwrap().number), (1, 1001));
    assert!(scenario.journal().len() < 80, "{}", scenario.journal().len());
}

#[tokio::test(start_paused = true)]
async fn a_distributed_run_goes_on_from_its_shortened_journal() {
    let backend = Backend::new();
    let flow = only(backend.step("send", 0, is_busy).retry(20), HOUR);
    let mut scenario = Scenario::new(Topology::Distributed, flow);
    scenario.run().await.into_result().unwrap_err();
    let until_tenth_pause = scenario.cluster.written[..20].to_vec();
    let short = shorten_journal(until_tenth_pause);
    assert_eq!(short.len(), 2);

    let run = Cluster::without_losses(scenario.cluster.stored.clone(), short).finish(&mut Dice(0)).await;
    let attempts = Vec::from_iter(backend.calls("send")[20..].iter().map(|call| call.attempt));
    assert_eq!((attempts, run.report().steps[0].attempt_log.len()), (Vec::from_iter(11..=20), 20));
}
