//! Waits for a time or a signal, on both topologies.

use std::time::Duration;

use stepweave::{ErrorKind, Flow, Needs, Outcome, Signal, Status, Step, StepError, UndoStatus};

use crate::scenario::{BOTH, Backend, Call, DAY, HOUR, Scenario, is_refused, secs, succeeds};

const DECISION: Signal<u64> = Signal::new("decision");

/// Holds something, waits up to three days for a decision, and pays.
fn approval(backend: &Backend) -> Flow<u64, u64> {
    let (mut flow, _) = Flow::builder::<u64>("approval");
    let hold = flow.add(backend.undone(backend.step("hold", 1, succeeds), succeeds));
    let decision = flow.add(Step::signal("decision", &DECISION, secs(3 * DAY)).after(hold));
    flow.add(backend.step("pay", 20, succeeds).writes().after(decision));
    flow.deadline(secs(30)).build(decision).unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_signal_ends_its_wait_whenever_it_comes_and_the_deadline_begins_afresh() {
    for (sent_at, paid_at) in [(0, 1), (2, 2), (2 * DAY, 2 * DAY)] {
        for topology in BOTH {
            let backend = Backend::new();
            let mut scenario = Scenario::new(topology, approval(&backend));
            let sent = scenario.send_at(scenario.at(sent_at), "decision", 7);
            let run = scenario.run().await;
            assert_eq!((run.result().ok(), sent.await.unwrap()), (Some(&7), true), "{topology:?}");
            assert_eq!(backend.seconds("pay"), [paid_at]);
            assert_eq!(scenario.parks(), u32::from(sent_at > 0), "{topology:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_wait_with_no_signal_times_out_and_the_run_is_undone() {
    for topology in BOTH {
        let backend = Backend::new();
        let mut scenario = Scenario::new(topology, approval(&backend)).down(DAY..2 * DAY);
        let error = scenario.run().await.into_result().unwrap_err();
        assert_eq!(error.cause().to_string(), "the signal `decision` did not come within 3days");
        assert_eq!((error.kind(), backend.seconds("undo hold")), (ErrorKind::Timeout, vec![3 * DAY + 1]));
    }
}

#[tokio::test(start_paused = true)]
async fn of_a_signal_and_a_timeout_one_wins_and_the_sender_is_told_which() {
    for timeout in [2, 60] {
        for topology in BOTH {
            let mut verdicts = Vec::new();
            for offset in 0..24 {
                let (mut flow, _) = Flow::builder::<u64>("race");
                let decision = flow.add(Step::signal("decision", &DECISION, secs(timeout)).fallback(|_| 0));
                flow.add(Step::sleep("rest", secs(1)).after(decision));
                let mut scenario = Scenario::new(topology, flow.build(decision).unwrap());
                let time = scenario.at(timeout) - Duration::from_millis(6) + Duration::from_millis(offset);
                let sent = scenario.send_at(time, "decision", 7);
                let output = scenario.run().await.into_result().unwrap();
                let is_accepted = sent.await.unwrap();
                assert_eq!(output == 7, is_accepted, "{topology:?}, {offset} ms");
                verdicts.push(is_accepted);
            }
            verdicts.dedup();
            assert_eq!(verdicts, [true, false], "{topology:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_signal_that_was_accepted_in_an_outage_wins_over_the_timeout_that_has_passed_since() {
    for topology in BOTH {
        let mut scenario = Scenario::new(topology, approval(&Backend::new())).down(DAY..9 * DAY);
        scenario.send_at(scenario.at(2 * DAY), "decision", 7);
        assert_eq!(scenario.run().await.into_result().unwrap(), 7, "{topology:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_later_wait_opens_its_name_again_and_every_wait_for_a_name_gets_its_value() {
    for topology in BOTH {
        let (mut flow, _) = Flow::builder::<u64>("escalation");
        let first = flow.add(Step::signal("first", &DECISION, secs(HOUR)).fallback(|_| 0));
        let gap = flow.add(Step::sleep("gap", secs(HOUR)).after(first));
        let [short, long, other] = [("short", 60), ("long", DAY), ("other", DAY)].map(|(name, timeout)| {
            flow.add(Step::signal(name, &DECISION, secs(timeout)).fallback(|_| 0).after(gap))
        });
        let sum = (short, long, other).map(|(short, long, other)| short * 100 + long * 10 + other);
        let mut scenario = Scenario::new(topology, flow.build(sum).unwrap());
        let too_late = scenario.send_at(scenario.at(HOUR + 1), "decision", 1);
        let in_time = scenario.send_at(scenario.at(3 * HOUR), "decision", 7);
        assert_eq!(scenario.run().await.into_result().unwrap(), 77, "{topology:?}");
        assert_eq!((too_late.await.unwrap(), in_time.await.unwrap()), (false, true));
    }
}

#[tokio::test(start_paused = true)]
async fn a_run_that_is_rolling_back_refuses_signals() {
    for topology in BOTH {
        let (mut flow, _) = Flow::builder::<u64>("order");
        let slow_undo = async |_, (), _| {
            tokio::time::sleep(secs(10)).await;
            Ok(())
        };
        let backend = Backend::new();
        let hold = flow.add(backend.step("hold", 0, succeeds).undo(slow_undo));
        let ask = flow.add(backend.step("ask", 0, is_refused).after(hold));
        let decision = flow.add(Step::signal("decision", &DECISION, secs(DAY)).after(ask));
        let mut scenario = Scenario::new(topology, flow.build(decision).unwrap());
        let sent = scenario.send_at(scenario.at(5), "decision", 7);
        assert_eq!((scenario.run().await.status(), sent.await.unwrap()), (Status::Failed, false));
    }
}

#[tokio::test(start_paused = true)]
async fn a_signal_that_is_not_of_its_type_fails_the_wait() {
    for topology in BOTH {
        let (mut flow, input) = Flow::builder::<u64>("typed");
        flow.add(Step::signal("decision", &Signal::<String>::new("decision"), secs(DAY)));
        let mut scenario = Scenario::new(topology, flow.build(input).unwrap());
        scenario.send_at(scenario.at(10), "decision", 7);
        let error = scenario.run().await.into_result().unwrap_err().cause().to_string();
        assert!(error.starts_with("the signal `decision` cannot be read: it is not a "), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_sleep_ends_at_the_time_that_it_was_first_given_and_parks_only_if_it_is_long() {
    for (length, outage, ends_at) in [(5, 1..2, 5), (60, 10..20, 60), (60, 10..100, 100)] {
        for topology in BOTH {
            let (backend, (mut flow, _)) = (Backend::new(), Flow::builder::<u64>("later"));
            let nap = flow.add(Step::sleep("nap", secs(length)));
            let next = flow.add(backend.step("next", 2, succeeds).after(nap));
            let flow = flow.deadline(secs(3)).build(next).unwrap();
            let mut scenario = Scenario::new(topology, flow).down(outage.clone());
            assert_eq!(scenario.run().await.status(), Status::Succeeded, "{topology:?}");
            assert_eq!((backend.seconds("next"), scenario.parks() > 0), (vec![ends_at], length > 5));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn nothing_is_sent_after_an_outage_that_the_end_of_a_wait_would_have_stopped() {
    for topology in BOTH {
        let (backend, (mut flow, _)) = (Backend::new(), Flow::builder::<u64>("approval"));
        let decision = flow.add(Step::signal("decision", &DECISION, secs(3 * DAY)));
        let nap = flow.add(Step::sleep("nap", secs(DAY)));
        flow.add(backend.step("remind", 0, succeeds).writes().after(nap));
        let mut scenario = Scenario::new(topology, flow.build(decision).unwrap()).down(HOUR..4 * DAY);
        assert_eq!((scenario.run().await.status(), backend.calls("remind")), (Status::Failed, vec![]));
    }
}

#[tokio::test(start_paused = true)]
async fn reminders_end_with_their_wait_and_those_missed_in_an_outage_become_one() {
    let cases = [
        (1, 0..0, vec![]),
        (2 * DAY + HOUR, 0..0, vec![DAY, 2 * DAY]),
        (2 * DAY + 2 * HOUR, HOUR..2 * DAY + HOUR, vec![2 * DAY + HOUR]),
        (2 * DAY, HOUR..2 * DAY + HOUR, vec![]),
    ];
    for (sent_at, outage, reminded_at) in cases {
        for topology in BOTH {
            let (backend, (mut flow, _)) = (Backend::new(), Flow::builder::<u64>("approval"));
            let decision = Step::signal("decision", &DECISION, secs(3 * DAY));
            let decision =
                flow.add(decision.remind(secs(DAY), (), |_| backend.step("remind", 0, succeeds).writes()));
            let flow = flow.deadline(secs(30)).build(decision).unwrap();
            let mut scenario = Scenario::new(topology, flow).down(outage.clone());
            scenario.send_at(scenario.at(sent_at), "decision", 7);
            let run = scenario.run().await;
            assert_eq!(
                (run.status(), run.report().elapsed.as_secs()),
                (Status::Succeeded, sent_at.max(outage.end))
            );
            let reminders = (0..3).flat_map(|round| backend.seconds(&format!("decision/remind/{round}")));
            assert_eq!(Vec::from_iter(reminders), reminded_at, "{topology:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_waiting_run_is_cancelled_and_undone_at_once() {
    for topology in BOTH {
        let backend = Backend::new();
        let mut scenario = Scenario::new(topology, approval(&backend)).cancelled_at(DAY);
        let run = scenario.run().await;
        assert_eq!((run.status(), backend.seconds("undo hold")), (Status::Cancelled, vec![DAY]));
        assert_eq!(run.report().step("decision").unwrap().outcome, Outcome::Cancelled);
    }
}

#[tokio::test(start_paused = true)]
async fn past_a_commit_a_cancel_ends_the_wait_without_its_fallbacks_and_a_retry_begins_it_again() {
    for topology in BOTH {
        let (mut inner, _) = Flow::builder::<u64>("inner");
        let decision = inner.add(Step::signal("decision", &DECISION, secs(3 * DAY)).fallback(|_| 1));
        let inner = inner.build(decision).unwrap();
        let (backend, (mut flow, input)) = (Backend::new(), Flow::builder::<u64>("order"));
        let pay = flow.add(backend.step("pay", 1, succeeds).commit());
        flow.add(Step::sleep("nap", secs(2 * DAY)).optional().after(pay));
        let decision = flow.add(Step::nested("inner", input, &inner).fallback(|_| 2).after(pay));
        flow.on_failure(backend.step("alert", 0, succeeds));
        let mut scenario = Scenario::new(topology, flow.build(decision).unwrap()).cancelled_at(DAY);

        let run = scenario.run().await;
        let error = run.result().unwrap_err();
        assert_eq!((run.status(), error.kind()), (Status::Stuck, ErrorKind::Cancelled), "{topology:?}");
        assert!(error.to_string().contains("cancelled while this step waited"), "{error}");
        assert_eq!(backend.seconds("alert"), [DAY]);

        scenario.send_at(scenario.at(4 * DAY - 1), "decision", 7);
        let run = scenario.retry().await;
        assert_eq!((run.status(), run.result().ok()), (Status::Succeeded, Some(&7)), "{topology:?}");
        assert_eq!(backend.seconds("pay"), [0]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_cancel_that_came_too_late_does_not_end_a_later_wait() {
    for topology in BOTH {
        let (backend, (mut flow, _)) = (Backend::new(), Flow::builder::<u64>("order"));
        let pay = flow.add(backend.step("pay", 10, succeeds).commit());
        flow.add(Step::sleep("nap", secs(DAY)).after(pay));
        let mut scenario = Scenario::new(topology, flow.build(pay).unwrap()).cancelled_at(5);
        assert_eq!(scenario.run().await.status(), Status::Succeeded, "{topology:?}");
    }
}

/// Expires after a day, in an optional wait whose fallback would otherwise decide its output.
fn expiring(backend: &Backend, undo: fn(&Call) -> Result<u64, StepError>) -> Flow<u64, u64> {
    let (mut flow, _) = Flow::builder::<u64>("offer");
    let hold = flow.add(backend.undone(backend.step("hold", 1, succeeds), undo));
    let decision = Step::signal("decision", &DECISION, secs(3 * DAY)).fallback(|_| 0).optional();
    let decision = flow.add(decision.after(hold)).map(|decision| decision.unwrap_or(0));
    flow.deadline(secs(30)).expires(secs(DAY)).build(decision).unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_run_expires_by_the_wall_clock_whatever_its_restarts_and_fallbacks() {
    for (outage, undone_at) in [(HOUR..2 * HOUR, DAY), (HOUR..2 * DAY, 2 * DAY)] {
        for topology in BOTH {
            let backend = Backend::new();
            let run = Scenario::new(topology, expiring(&backend, succeeds)).down(outage.clone()).run().await;
            let error = run.result().unwrap_err();
            assert_eq!(
                (run.status(), error.cause().to_string()),
                (Status::Failed, "the run expired after 1day".into())
            );
            assert_eq!(backend.seconds("undo hold"), [undone_at], "{topology:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_expired_run_whose_undo_is_retried_has_still_expired() {
    for topology in BOTH {
        let backend = Backend::new();
        let flow = expiring(&backend, |call| if call.second <= DAY { is_refused(call) } else { Ok(1) });
        let mut scenario = Scenario::new(topology, flow);
        assert_eq!(scenario.run().await.status(), Status::Stuck);
        tokio::time::sleep(secs(HOUR)).await;
        let run = scenario.retry().await;
        assert_eq!((run.status(), run.report().steps[0].undo), (Status::Failed, Some(UndoStatus::Done)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_wait_past_a_commit_outlasts_expires() {
    for topology in BOTH {
        let (backend, (mut flow, _)) = (Backend::new(), Flow::builder::<u64>("order"));
        let pay = flow.add(backend.step("pay", 1, succeeds).commit());
        let nap = flow.add(Step::sleep("nap", secs(3 * DAY)).after(pay));
        let ship = flow.add(backend.step("ship", 1, succeeds).writes().after(nap));
        let flow = flow.deadline(secs(30)).expires(secs(DAY)).build(ship).unwrap();
        assert_eq!(Scenario::new(topology, flow).run().await.status(), Status::Succeeded, "{topology:?}");
    }
}
