//! The machine alone, with the test as its caller.

mod grace;
mod retry;
mod rounds;
mod sleep;

use std::time::Duration;

use serde_json::{Value, json};

use super::ActionKind::{Close, Conclude, Fallback, Start, Undo};
use super::JournalCommand::{CancelNow, CloseNow, NewAction, Withdraw};
use super::table::NodeState;
use super::*;
use crate::journal::entry::Event;
use crate::journal::{Entry, Graph, IllegalEntry};
use crate::schedule::Ending;

const READ: NodeId = 1;
const WRITE: NodeId = 2;

/// A flow whose two steps run side by side: `read`, and `write`, which has an undo.
fn graph() -> Graph {
    graph_with_write(json!({"effect": "undoable"}))
}

fn graph_with_write(mut write: Value) -> Graph {
    write["label"] = "write".into();
    write["shape"] = "leaf".into();
    let root = json!({"flow": {"steps": {"start": 1, "end": 3}, "handlers": null}});
    let vertices = json!([
        {"label": "", "shape": root, "effect": "none"},
        {"label": "read", "shape": "leaf", "effect": "none"},
        write,
    ]);
    serde_json::from_value(vertices).unwrap()
}

/// An event of each kind, by its stored name.
fn event(name: &str) -> Event {
    let error = json!({"kind": "failed", "message": "no"});
    let fields = match name {
        "opened" => json!({"items": 2}),
        "succeeded" | "degraded" => json!({"value": "1"}),
        "failed" | "aborted" => json!({"error": error, "outcome_unknown": true}),
        "fallback_failed" | "undo_failed" => json!({"error": error}),
        "cancelled" => json!({"commits_were_idle": true}),
        "waiting" => json!({"until_us": 20_000, "signal": "go"}),
        "extended" => json!({"until_us": 25_000, "last_outage_us": 25_000}),
        "woke" => json!({}),
        "paused" | "undo_paused" => json!({"until_us": 30_000, "attempt": 1, "used_us": 0, "error": error}),
        "delayed" => json!({"until_us": 40_000}),
        "resolved" => json!({"part": "work", "value": "1"}),
        "tried" => json!({"number": 1, "started_ms": 0, "elapsed_ms": 1}),
        "round" => json!({"number": 3}),
        _ => Value::Null,
    };
    serde_json::from_value(json!({name: fields})).unwrap()
}

/// Serde lists the kinds in its error, so a new kind cannot be left out of the table's test.
fn event_names() -> Vec<String> {
    let error = serde_json::from_value::<Event>(json!("?")).unwrap_err().to_string();
    error.split('`').skip(3).step_by(2).map(str::to_owned).collect()
}

fn at(millis: u64) -> Moment {
    Moment::START.after(Some(Duration::from_millis(millis)))
}

struct Harness<'g> {
    machine: Machine<'g>,
    schedule: Schedule<'g, ()>,
}

impl<'g> Harness<'g> {
    /// Both steps have been asked for.
    fn new(graph: &'g Graph, topology: Topology) -> Self {
        let mut run = Self::unstarted(graph, topology);
        assert_eq!(run.commands(), [NewAction(READ), NewAction(WRITE)]);
        run
    }

    fn unstarted(graph: &'g Graph, topology: Topology) -> Self {
        Self { machine: Machine::new(graph, topology), schedule: Schedule::new(&graph.specs) }
    }

    /// Leaves out the commands that need no answer.
    fn commands(&mut self) -> Vec<JournalCommand> {
        let commands = std::iter::from_fn(|| self.machine.next_command(&mut self.schedule));
        commands
            .filter(|command| !matches!(command, JournalCommand::Opened(_) | JournalCommand::Announce(_)))
            .collect()
    }

    fn apply(&mut self, step: &str, name: &str) -> Result<Transition, IllegalEntry> {
        let entry = Entry::new(Moment::START, step.to_owned(), event(name));
        let id = self.machine.check(&self.schedule, &entry)?;
        self.machine.apply(&mut self.schedule, id, &entry, Origin::Elsewhere)
    }

    fn step(&mut self, step: &str, name: &str) -> Vec<JournalCommand> {
        self.apply(step, name).unwrap();
        self.commands()
    }

    /// Applies an entry as a replay does, and gives its node.
    fn replay(&mut self, entry: &Entry) -> NodeId {
        let id = self.machine.check(&self.schedule, entry).unwrap_or_else(|_| panic!("{entry:?} is illegal"));
        self.machine.apply(&mut self.schedule, id, entry, Origin::Elsewhere).unwrap();
        self.commands();
        id
    }

    /// Like [`step`](Self::step), for an event in its stored form.
    fn step_with(&mut self, step: &str, event: Value) {
        self.replay(&Entry::new(Moment::START, step.to_owned(), serde_json::from_value(event).unwrap()));
    }
}

#[test]
fn each_state_accepts_its_own_events_and_refuses_every_other() {
    let fallback = &["withdrawn", "fallback_began", "degraded", "fallback_failed"][..];
    let undo = &["undo_began", "undo_paused", "undone", "undo_failed"][..];
    let closing = &["closed", "failed"][..];
    let opening = &["skipped", "opened", "failed"][..];
    let paused = Stage::Paused { outcome_unknown: false };
    // Each row has the action, its stage, what a leaf accepts, and what a container does.
    let rows: [(_, _, &[&str], &[&str]); 11] = [
        (None, Stage::New, &["undo_began", "undone"], &[]),
        (
            Some(Start),
            Stage::New,
            &["began", "skipped", "succeeded", "failed", "withdrawn", "paused", "waiting"],
            opening,
        ),
        (
            Some(Start),
            paused,
            &["began", "skipped", "succeeded", "failed", "withdrawn", "paused", "aborted"],
            &["skipped", "opened", "failed", "aborted"],
        ),
        (
            Some(Start),
            Stage::Waiting,
            &["skipped", "failed", "withdrawn", "extended", "woke", "aborted"],
            &["skipped", "opened", "failed", "woke", "aborted"],
        ),
        (
            Some(Start),
            Stage::Woken,
            &["skipped", "failed", "withdrawn", "wait_ended", "aborted"],
            &["skipped", "opened", "failed", "wait_ended", "aborted"],
        ),
        (Some(Close), Stage::New, closing, closing),
        (
            Some(Close),
            Stage::Delayed { is_long: true },
            &["closed", "failed", "aborted"],
            &["closed", "failed", "aborted"],
        ),
        (Some(Fallback), Stage::New, fallback, fallback),
        (Some(Undo), Stage::New, undo, undo),
        (Some(Undo), paused, undo, undo),
        (Some(Conclude), Stage::New, &[], &[]),
    ];
    assert_eq!(event_names().len(), 28);
    for (action, stage, of_leaf, of_container) in rows {
        for (is_leaf, accepted) in [(true, of_leaf), (false, of_container)] {
            for name in event_names() {
                let is_legal = accepted.contains(&&*name)
                    || ["cancelled", "sent_on_failure", "resumed", "tried"].contains(&&*name)
                    || (is_leaf && name == "resolved");
                for is_optional in [false, true] {
                    let node = NodeState { action, stage, is_leaf, next_round: None, is_optional };
                    assert_eq!(
                        table::transition(node, &event(&name)).is_some(),
                        is_legal,
                        "{name} in {node:?}"
                    );
                }
            }
        }
    }
}

#[test]
fn a_failed_fallback_fails_its_step_unless_that_is_optional() {
    for (is_optional, ending) in
        [(false, Ending::Failed { outcome_unknown: false }), (true, Ending::Succeeded)]
    {
        let node = NodeState {
            action: Some(Fallback),
            stage: Stage::New,
            is_leaf: true,
            next_round: None,
            is_optional,
        };
        assert_eq!(table::transition(node, &event("fallback_failed")), Some(Transition::End(ending)));
    }
}

#[test]
fn a_fallback_that_is_resolved_as_not_applied_does_not_fail_an_optional_step() {
    let error = json!({"kind": "failed", "message": "no"});
    let resolved = serde_json::from_value(json!({"resolved": {"part": "fallback", "error": error}})).unwrap();
    let node = NodeState {
        action: Some(Fallback),
        stage: Stage::New,
        is_leaf: true,
        next_round: None,
        is_optional: true,
    };
    assert_eq!(table::transition(node, &resolved), Some(Transition::End(Ending::Succeeded)));
}

#[test]
fn a_fallback_that_commits_is_the_point_of_no_return_if_it_may_have_been_applied() {
    let graph = graph_with_write(json!({"effect": "none", "fallback": true, "fallback_commits": true}));
    let error = json!({"kind": "failed", "message": "no"});
    for (end, is_committed) in [
        (json!({"degraded": {"value": "1"}}), true),
        (json!({"fallback_failed": {"error": error, "outcome_unknown": true}}), true),
        (json!({"fallback_failed": {"error": error}}), false),
        (json!({"resolved": {"part": "fallback", "value": "1"}}), true),
        (json!({"resolved": {"part": "fallback", "error": error}}), false),
    ] {
        let mut run = Harness::new(&graph, Topology::Distributed);
        run.step("write", "failed");
        run.step_with("write", end.clone());
        assert_eq!(run.schedule.is_committed(), is_committed, "{end}");
    }
}

#[test]
fn only_work_can_succeed_in_part() {
    let in_part = serde_json::from_value(json!({"succeeded": {"value": "1", "in_part": true}})).unwrap();
    for (is_leaf, expected) in [(true, Some(Transition::End(Ending::SucceededDegraded))), (false, None)] {
        let node = NodeState {
            action: Some(Start),
            stage: Stage::New,
            is_leaf,
            next_round: None,
            is_optional: false,
        };
        assert_eq!(table::transition(node, &in_part), expected);
    }
}

#[test]
fn a_resolution_answers_only_the_action_of_its_own_write() {
    let succeeds = Transition::End(Ending::Succeeded);
    let fails = Transition::End(Ending::Failed { outcome_unknown: false });
    let error = json!({"kind": "failed", "message": "no"});
    for action in [None, Some(Start), Some(Fallback), Some(Undo), Some(Close)] {
        for (part, own_action) in
            [("work", Some(Start)), ("fallback", Some(Fallback)), ("undo", Some(Conclude))]
        {
            for (fields, answer) in [
                (json!({"part": part, "value": "1"}), succeeds),
                (json!({"part": part, "error": error}), fails),
            ] {
                let node = NodeState {
                    action,
                    stage: Stage::New,
                    is_leaf: true,
                    next_round: None,
                    is_optional: false,
                };
                let resolved = serde_json::from_value(json!({"resolved": fields})).unwrap();
                let expected = if action == own_action { answer } else { Transition::Note };
                assert_eq!(table::transition(node, &resolved), Some(expected), "{resolved:?} in {node:?}");
            }
        }
    }
}

#[test]
fn the_values_and_errors_of_resolutions_and_tries_are_among_the_texts_to_encrypt() {
    let error = |message| json!({"kind": "failed", "message": message});
    let step = json!({"name": "pay", "outcome": "failed", "started_ms": 0, "queued_ms": 0, "elapsed_ms": 0, "attempts": 1, "error": error("c")});
    for (event, texts) in [
        (json!({"resolved": {"part": "work", "value": "a"}}), &["a"][..]),
        (json!({"resolved": {"part": "undo", "error": error("b")}}), &["b"]),
        (
            json!({"tried": {"number": 1, "started_ms": 0, "elapsed_ms": 1, "error": error("b"), "failed_steps": [step]}}),
            &["b", "c"],
        ),
    ] {
        let mut entry = Entry::new(Moment::START, String::new(), serde_json::from_value(event).unwrap());
        assert_eq!(Vec::from_iter(entry.texts_mut().map(|text| text.clone())), texts);
    }
}

#[test]
fn an_illegal_entry_is_an_error_and_changes_nothing() {
    let graph = graph();
    let mut run = Harness::new(&graph, Topology::Distributed);
    assert_eq!(run.apply("other", "began"), Err(IllegalEntry { step: "other".into() }));
    let undone = Entry::new(Moment::START, "write".into(), event("undone"));
    assert_eq!(
        run.machine.apply(&mut run.schedule, WRITE, &undone, Origin::Elsewhere),
        Err(IllegalEntry { step: "write".into() })
    );
    assert_eq!((run.commands(), run.machine.kind(WRITE)), (vec![], Some(Start)));
    run.step("read", "succeeded");
    assert!(run.apply("read", "succeeded").is_err());
}

#[test]
fn a_beginning_means_a_possible_send_only_if_this_executor_did_not_make_it() {
    let graph = graph();
    let mut run = Harness::new(&graph, Topology::Local);
    let began = Entry::new(Moment::START, "read".into(), event("began"));
    run.machine.apply(&mut run.schedule, READ, &began, Origin::ThisExecutor).unwrap();
    run.step("write", "began");
    assert_eq!([READ, WRITE].map(|id| run.machine.action(id).unwrap().sent), [Sent::No, Sent::Maybe]);
}

#[test]
fn a_local_run_closes_and_cancels_at_once_and_a_distributed_one_asks() {
    let graph = graph();
    for (topology, close, cancel) in [
        (Topology::Local, CloseNow(ROOT), CancelNow(READ)),
        (Topology::Distributed, NewAction(ROOT), Withdraw(READ)),
    ] {
        let mut run = Harness::new(&graph, topology);
        run.step("read", "succeeded");
        assert_eq!(run.step("write", "succeeded"), [close]);
        run.step("", "closed");
        assert_eq!(run.machine.state(), MachineState::Ended(Status::Succeeded));

        let mut run = Harness::new(&graph, topology);
        assert_eq!(run.step("write", "failed"), [cancel]);
        assert_eq!(run.step("read", "withdrawn"), [NewAction(WRITE)]);
        assert_eq!(run.machine.kind(WRITE), Some(Undo));
        run.step("write", "undone");
        assert_eq!(run.machine.state(), MachineState::Ended(Status::Failed));
    }
}

#[test]
fn an_undo_from_before_a_retry_is_not_asked_for_again() {
    let graph = graph();
    let mut run = Harness::new(&graph, Topology::Distributed);
    run.step("write", "succeeded");
    assert_eq!(run.apply("write", "undone"), Ok(Transition::RememberUndone));
    assert_eq!(run.step("read", "failed"), [NewAction(ROOT)]);
    assert_eq!(run.machine.state(), MachineState::Ended(Status::Failed));
}

#[test]
fn a_journal_of_version_1_may_have_sent_its_undos_but_not_its_work() {
    let graph = graph();
    let mut run = Harness::new(&graph, Topology::Distributed);
    run.step("write", "succeeded");
    run.machine.assume_undos_were_sent();
    assert_eq!(run.machine.action(READ).unwrap().sent, Sent::No);
    run.step("read", "failed");
    run.machine.assume_undos_were_sent();
    assert_eq!(run.machine.action(WRITE).unwrap().sent, Sent::Maybe);
}

#[test]
fn a_run_remembers_its_cancellation_and_is_stuck_only_once_its_undo_has_failed() {
    let graph = graph();
    let mut run = Harness::new(&graph, Topology::Distributed);
    run.step("write", "succeeded");
    assert!(!run.machine.was_cancelled());
    run.step("", "cancelled");
    run.step("read", "withdrawn");
    assert!(!run.machine.is_stuck());
    run.step("write", "undo_failed");
    assert!(run.machine.was_cancelled() && run.machine.is_stuck());
}

#[test]
fn due_times_come_one_at_a_time_and_only_once_they_have_passed() {
    let graph = graph();
    let mut run = Harness::new(&graph, Topology::Local);
    assert_eq!(run.machine.next_due(), None);
    run.machine.set_due(READ, at(30));
    run.machine.set_due(WRITE, at(20));
    assert_eq!((run.machine.next_due(), run.machine.handle_timeout(at(19))), (Some(at(20)), None));
    assert_eq!((run.machine.handle_timeout(at(30)), run.machine.next_due()), (Some(WRITE), Some(at(30))));
    assert_eq!((run.machine.handle_timeout(at(30)), run.machine.next_due()), (Some(READ), None));
}

#[test]
fn a_due_time_goes_when_it_is_replaced_or_its_action_is_answered_or_taken_back() {
    let graph = graph();
    let mut run = Harness::new(&graph, Topology::Local);
    run.machine.set_due(READ, at(10));
    run.machine.set_due(WRITE, at(20));
    run.machine.set_due(WRITE, at(40));
    run.step("read", "succeeded");
    assert_eq!(run.machine.next_due(), Some(at(40)));
    run.machine.set_state(WRITE, ActionState::Queued);
    assert_eq!(run.machine.next_due(), None);
}

#[test]
fn a_run_is_deferred_once_it_has_no_other_action() {
    let graph = graph();
    let mut run = Harness::new(&graph, Topology::Local);
    run.machine.set_state(WRITE, ActionState::Deferred);
    assert_eq!(run.machine.state(), MachineState::Active);
    run.step("read", "succeeded");
    assert_eq!(run.machine.state(), MachineState::Deferred);
    assert_eq!(run.step("", "cancelled"), [Withdraw(WRITE)]);
    run.step("write", "withdrawn");
    assert_eq!(run.machine.state(), MachineState::Ended(Status::Cancelled));
}

#[test]
fn a_deferred_action_no_longer_counts_once_it_is_queued_again_or_answered() {
    let graph = graph();
    let mut run = Harness::new(&graph, Topology::Local);
    run.machine.set_state(READ, ActionState::Deferred);
    run.machine.set_state(WRITE, ActionState::Deferred);
    run.machine.set_state(READ, ActionState::Queued);
    assert_eq!(run.machine.state(), MachineState::Active);
    run.step("write", "succeeded");
    assert_eq!(run.machine.state(), MachineState::Active);
}

#[test]
fn a_run_is_asleep_while_every_action_is_and_they_wake_in_the_order_of_their_due_times() {
    let graph = graph();
    let mut run = Harness::new(&graph, Topology::Distributed);
    run.step("write", "began");
    run.step("write", "paused");
    assert_eq!(run.machine.action(WRITE).unwrap().sent, Sent::No, "a write that paused was not cut off");
    assert_eq!(run.machine.state(), MachineState::Active);
    run.step("read", "waiting");
    assert_eq!(run.machine.state(), MachineState::Asleep(at(20)));
    assert_eq!(run.machine.take_due(at(19)), None);
    assert_eq!([(); 3].map(|()| run.machine.take_due(at(30))), [Some(READ), Some(WRITE), None]);
    run.step("read", "woke");
    let changes = run.machine.take_signal_changes(&run.schedule);
    assert_eq!(changes, [SignalChange::Open("go".into()), SignalChange::Close("go".into())]);
    assert!(run.apply("read", "woke").is_err(), "only the first of signal and timer counts");
}

#[test]
fn a_loop_accepts_only_its_next_round_or_a_checkpoint_after_it() {
    let accepts = |next_round, event: &Event| {
        let node = NodeState {
            action: Some(Close),
            stage: Stage::New,
            is_leaf: false,
            next_round,
            is_optional: false,
        };
        table::transition(node, event).is_some()
    };
    let of_loop = Vec::from_iter(
        event_names()
            .into_iter()
            .filter(|name| accepts(Some(3), &event(name)) && !accepts(None, &event(name))),
    );
    assert_eq!(of_loop, ["withdrawn", "delayed", "round", "aborted"]);
    let checkpoint = serde_json::from_value(json!({"round": {"number": 3, "drops_previous": true}})).unwrap();
    assert_eq!([2, 3, 4].map(|next| accepts(Some(next), &event("round"))), [false, true, false]);
    assert_eq!([2, 3, 4].map(|next| accepts(Some(next), &checkpoint)), [true, true, false]);
}
