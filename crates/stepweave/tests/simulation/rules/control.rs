//! A loop runs its rounds within its time, a return ends its flow at once, and a wait ends just when it should.

use stepweave::{ErrorKind, Outcome};

use super::failure::{halted_at, wanted_until};
use crate::case::Wait;
use crate::history::{History, Kind, NEVER, Node};
use crate::limits;
use crate::play::Played;

pub fn check(run: &History) {
    for node in
        run.nodes.iter().filter(|node| node.has_started() && node.plan.is_some_and(|plan| plan.is_wanted))
    {
        match node.kind {
            Kind::Loop { every, .. } => check_loop(run, node, every),
            Kind::Return => check_return(run, node),
            Kind::Wait(wait) => check_wait(run, node, wait),
            Kind::Work(_) | Kind::Flow(_) | Kind::FanOut(_) => {}
        }
    }
}

fn check_loop(run: &History, node: &Node, every: u64) {
    let report = node.report.unwrap();
    let rows = run.children(node).filter(|round| round.report.is_some()).count();
    ensure!(run, node, report.rounds == Some(rows as u32), "its rounds are miscounted");
    for round in run.children(node).filter(|round| round.has_started() && !round.needs.is_empty()) {
        let due = run.nodes[round.needs[0]].ended + every;
        let is_in_time = limits::of_container(run, node, due).iter().any(|limit| due < limit.unsent);
        ensure!(run, round, is_in_time, "it began after its loop's time had run out");
    }
    let Some(last) = run.children(node).filter(|round| round.has_started()).last() else { return };
    let ended = node.work_ended();
    ensure!(run, node, ended <= last.ended.max(halted_at(run, node)), "its pause was not stopped");
    if run.went_through(node) {
        ensure!(run, node, ended == last.ended, "it paused after its last round");
    } else if last.went_well() && ended < wanted_until(run, node) {
        let is_due = |limit: &limits::Limit| ended == limit.unsent.max(last.ended);
        let timed_out = limits::of_container(run, node, ended).iter().any(is_due);
        ensure!(
            run,
            node,
            timed_out && node.own_error() == Some(ErrorKind::Timeout),
            "it gave up between rounds"
        );
    }
}

fn check_return(run: &History, node: &Node) {
    let has_returned = node.outcome == Outcome::Succeeded;
    ensure!(run, node, has_returned && node.report.unwrap().returned, "it did not return");
    let flow = &run.nodes[node.parent.unwrap()];
    ensure!(
        run,
        node,
        flow.id == 0 || (flow.went_well() && flow.ended == node.ended),
        "its flow did not end with it"
    );
    for other in run.nodes.iter().filter(|other| other.report.is_some() && other.parent == Some(flow.id)) {
        let is_left_over = matches!(other.outcome, Outcome::Cancelled | Outcome::NotStarted);
        ensure!(
            run,
            other,
            !is_left_over && other.ended <= node.ended.max(flow.started),
            "a return did not skip it"
        );
    }
}

/// Whether an earlier round of a loop around this wait has taken the signal of this number.
fn was_taken_earlier(run: &History, node: &Node, number: usize) -> bool {
    let has_taken = |other: &&Node| {
        matches!(other.kind, Kind::Wait(Wait::Signal(own)) if own == number)
            && other.outcome == Outcome::Succeeded
    };
    let mut loops = run.lineage(node).filter(|around| matches!(around.kind, Kind::Loop { .. }));
    loops.any(|rounds| {
        let mut earlier = run.children(rounds).take_while(|round| !run.is_within(node, round));
        earlier.any(|round| run.nodes.iter().filter(has_taken).any(|other| run.is_within(other, round)))
    })
}

fn check_wait(run: &History, node: &Node, wait: Wait) {
    if matches!(wait, Wait::Signal(number) if was_taken_earlier(run, node, number)) {
        let has_failed = node.own_error() == Some(ErrorKind::Failed) && node.work_ended() == node.started;
        ensure!(run, node, has_failed, "it waited for the signal of an earlier round");
        return;
    }
    let due = match wait {
        Wait::Timer(time) => node.started + time,
        Wait::Signal(number) => match (run.accepted[number], run.caller.signals[number]) {
            (Some(true), Some(sent)) => node.started.max(run.caller.arrives + sent),
            _ => NEVER,
        },
    };
    let ended = node.work_ended();
    let limits = limits::of_wait(run, node);
    ensure!(run, node, ended <= due && ended <= halted_at(run, node), "it went on waiting");
    ensure!(
        run,
        node,
        limits.iter().any(|&limit| ended <= limit.max(node.started)),
        "it outlasted its timeout"
    );
    if node.outcome == Outcome::Succeeded {
        ensure!(run, node, ended == due, "it ended with nothing to end it");
    } else if node.own_error().is_some() {
        let is_due = limits.iter().any(|&limit| ended == limit.max(node.started));
        ensure!(
            run,
            node,
            is_due && node.own_error() == Some(ErrorKind::Timeout),
            "it failed before its timeout"
        );
    } else {
        ensure!(run, node, ended >= wanted_until(run, node), "it was stopped for no reason");
    }
    if let Wait::Signal(number) = wait
        && let Some(sent) = run.caller.signals[number].map(|sent| run.caller.arrives + sent)
    {
        let was_refused_while_open =
            run.accepted[number] == Some(false) && node.started < sent && sent < ended;
        ensure!(run, node, !was_refused_while_open, "its signal was refused");
        let is_lost = due < ended || (due == ended && sent < ended && node.own_error().is_some());
        ensure!(run, node, !is_lost, "a signal that was accepted is lost");
    }
}

/// Loops that drop their rounds do all that those which keep them do. Says whether the two could be compared: timers that
/// fall due together fire in the order of their nodes, which dropping changes.
pub fn check_dropped_rounds(kept: &Played, dropped: &Played, has_waits: bool) -> bool {
    let steps = || kept.runs.iter().flat_map(|run| &run.report.steps);
    let errors = steps().flat_map(|step| [&step.error, &step.original_error, &step.undo_error]).flatten();
    if has_waits || errors.into_iter().any(|error| error.kind == ErrorKind::Timeout) {
        return false;
    }
    let calls = |played: &Played| {
        let calls = played.calls.iter();
        Vec::from_iter(
            calls.map(|call| (call.caller, call.path.clone(), call.role, call.given, call.began, call.ended)),
        )
    };
    assert_eq!(calls(dropped), calls(kept));
    for (kept, dropped) in kept.runs.iter().zip(&dropped.runs) {
        assert_eq!((dropped.report.status, dropped.output), (kept.report.status, kept.output));
        for step in &dropped.report.steps {
            let same = kept.report.step(&step.name).unwrap();
            assert_eq!(
                (step.outcome, step.undo, step.rounds, &step.error),
                (same.outcome, same.undo, same.rounds, &same.error)
            );
        }
    }
    true
}
