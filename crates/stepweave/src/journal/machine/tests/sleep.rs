//! Waits and pauses: which signals a run takes, and when an action is dormant.

use super::SignalChange::{Close, CloseAll, Open, ReopenAtRetry};
use super::*;

impl Harness<'_> {
    pub(super) fn signal_changes(&mut self) -> Vec<SignalChange> {
        self.machine.take_signal_changes(&self.schedule)
    }
}

#[test]
fn a_name_closes_when_its_last_wait_times_out() {
    let graph = graph();
    let mut run = Harness::new(&graph, Topology::Distributed);
    assert!(!run.machine.awaits_signals() && !run.machine.has_sleepers());
    run.step("read", "waiting");
    run.step("write", "waiting");
    assert!(run.machine.awaits_signals() && run.machine.has_sleepers());
    assert_eq!(run.machine.awaited_signals(), ["go"]);
    run.machine.forget_signal_changes();
    run.step("read", "woke");
    assert_eq!(run.signal_changes(), []);
    run.machine.open_awaited_signals();
    run.step("write", "woke");
    assert_eq!(run.signal_changes(), [Open("go".into()), Close("go".into())]);
}

#[test]
fn a_retry_reopens_names_only_if_the_run_is_stuck_past_its_point_of_no_return() {
    for (effect, reopened) in [("commit", vec![ReopenAtRetry(vec!["go".into()])]), ("undoable", vec![])] {
        let graph = graph_with_write(json!({"effect": effect}));
        let mut run = Harness::new(&graph, Topology::Distributed);
        run.step("write", "succeeded");
        run.step("read", "waiting");
        run.step("read", "failed");
        if effect == "undoable" {
            run.step("write", "undo_failed");
        }
        assert!(run.machine.is_stuck());
        assert_eq!(run.signal_changes(), [vec![CloseAll], reopened].concat());
        assert_eq!(run.signal_changes(), []);
    }
}

#[test]
fn a_wait_closes_its_name_only_by_timing_out_in_a_distributed_run() {
    let graph = graph();
    for (topology, value) in [(Topology::Local, None), (Topology::Distributed, Some("1"))] {
        let mut run = Harness::new(&graph, topology);
        run.step("read", "waiting");
        run.step_with("read", json!({"woke": {"value": value}}));
        assert_eq!(run.signal_changes(), [Open("go".into())], "{topology:?}");
    }
}

#[test]
fn an_action_is_dormant_from_its_pause_until_its_next_attempt_begins() {
    let graph = graph();
    let mut run = Harness::new(&graph, Topology::Distributed);
    assert!(!run.machine.is_dormant(WRITE));
    run.step("write", "paused");
    assert_eq!(run.machine.take_due(at(30)), Some(WRITE));
    assert!(run.machine.is_dormant(WRITE));
    // A replay goes from a pause straight to the next attempt.
    run.step("write", "paused");
    run.step("write", "began");
    assert!(!run.machine.is_dormant(WRITE) && !run.machine.has_sleepers());
}
