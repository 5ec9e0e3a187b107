//! A required step's failure stops the rest, an optional one is absorbed, and no error is lost.

use stepweave::{Outcome, Status, UndoStatus};

use crate::backend::{Reply, Role, may_have_written};
use crate::case::{Body, Tries};
use crate::history::{History, Kind, NEVER, Node, inside};

pub fn check(run: &History) {
    status_follows_from_the_steps(run);
    for node in run.nodes.iter().filter(|node| node.has_started()) {
        stops_when_halted(run, node);
        ends_as_its_calls_did(run, node);
        alerts_if_it_failed(run, node);
    }
}

/// From when it is surely not wanted.
pub fn halted_at(run: &History, node: &Node) -> u64 {
    let failures = run.lineage(node).skip(1).map(|above| failed_at(run, above));
    failures.fold(if run.has_commits() { NEVER } else { run.left_at() }, u64::min).min(run.returned_at(node))
}

/// Until when it is surely wanted.
pub fn wanted_until(run: &History, node: &Node) -> u64 {
    let failing = run.lineage(node).skip(1).filter(|above| !run.went_through(above));
    let inside_those = failing.flat_map(|above| run.nodes.iter().filter(|other| run.is_within(other, above)));
    let failed = inside_those.filter(|other| other.outcome == Outcome::Failed && !run.is_within(node, other));
    failed.map(|other| other.ended).fold(run.left_at(), u64::min).min(run.returned_at(node))
}

/// A required container fails when a step in it does, though it ends only when all of them have.
fn failed_at(run: &History, container: &Node) -> u64 {
    let failed = run.children(container).filter(|child| child.outcome == Outcome::Failed);
    let times = failed
        .map(|child| if child.is_tolerant() { child.ended } else { child.ended.min(failed_at(run, child)) });
    times.min().unwrap_or(NEVER)
}

fn status_follows_from_the_steps(run: &History) {
    let (root, error) = (run.root(), run.report.error.as_ref());
    let undo_failed = run.report.steps.iter().any(|step| step.undo == Some(UndoStatus::Failed));
    let has = |outcome| run.children(root).any(|child| child.outcome == outcome);
    let possible: &[Status] = match run.went_through(root) {
        _ if undo_failed => &[Status::Stuck],
        true if has(Outcome::Degraded) => &[Status::Degraded],
        true => &[Status::Succeeded],
        false if run.committed_at().is_some() => &[Status::Stuck],
        false if run.left_at() > root.ended => &[Status::Failed],
        false if has(Outcome::Failed) => &[Status::Failed, Status::Cancelled],
        false => &[Status::Cancelled],
    };
    ensure!(run, root, possible.contains(&run.report.status), "the status is wrong");
    let left_in_time =
        run.committed_at().is_none() && run.children(root).any(|step| run.left_at() < step.ended);
    ensure!(run, root, !left_in_time || !run.went_through(root), "a cancellation was ignored");
    let has_result = matches!(run.report.status, Status::Succeeded | Status::Degraded);
    ensure!(run, root, error.is_some() != has_result, "a run has a result or an error");
    if run.report.status == Status::Failed {
        let blamed = error.and_then(|error| run.report.step(error.step.as_ref()?)?.error.as_ref());
        let is_root_cause = blamed.zip(error).is_some_and(|(own, error)| own.message == error.message);
        ensure!(run, root, is_root_cause, "the error is not that of the step which it names");
    }
}

fn stops_when_halted(run: &History, node: &Node) {
    let (halted, work) = (halted_at(run, node), node.work());
    ensure!(run, node, node.started <= halted, "it started after a failure or a cancellation");
    for call in node.calls(Role::Fallback) {
        if matches!(node.kind, Kind::Work(plan) if matches!(plan.body, Body::Commit)) {
            ensure!(run, node, call.began.at <= halted, "its fallback began after a failure");
            let timed_out = call.deadline.is_some_and(|deadline| deadline <= call.ended.at);
            ensure!(run, node, call.reply != Reply::Dropped || timed_out, "its fallback was cut off");
        } else {
            ensure!(run, node, call.ended.at <= halted, "its fallback was not cancelled");
        }
    }
    let Kind::Work(plan) = node.kind else { return };
    let is_read = matches!(plan.body, Body::Read);
    ensure!(run, node, !is_read || node.ended <= halted, "it was not cancelled");
    for (index, call) in work.iter().enumerate() {
        let resolves_unknown_outcome = may_have_written(&work[..index]);
        ensure!(
            run,
            node,
            call.began.at <= halted || resolves_unknown_outcome,
            "it was tried after it was halted"
        );
        let lost_a_hedge = matches!(plan.tries, Tries::Hedge { .. })
            && work.iter().any(|rival| rival.reply != Reply::Dropped && rival.ended.at == call.ended.at);
        let may_be_dropped = call.deadline == Some(call.ended.at)
            || (is_read && (lost_a_hedge || call.ended.at >= wanted_until(run, node)));
        ensure!(run, node, call.reply != Reply::Dropped || may_be_dropped, "it was cut off");
    }
}

fn ends_as_its_calls_did(run: &History, node: &Node) {
    let (work, fallbacks) = (node.work(), node.calls(Role::Fallback));
    let has_error = node.report.is_some_and(|step| step.error.is_some());
    ensure!(
        run,
        node,
        has_error || !matches!(node.outcome, Outcome::Failed | Outcome::Degraded),
        "an error is lost"
    );
    ensure!(run, node, fallbacks.len() <= usize::from(!run.went_through(node)), "a fallback ran needlessly");
    let is_rescued = node.plan.is_some_and(|plan| plan.is_optional)
        || fallbacks.iter().any(|call| call.reply == Reply::Ok);
    let is_recovered = node.outcome == Outcome::Degraded && !run.went_through(node);
    ensure!(run, node, is_rescued || !is_recovered, "it degraded with no value");
    ensure!(
        run,
        node,
        node.outcome != Outcome::Cancelled || node.ended >= wanted_until(run, node),
        "it was cancelled for no reason"
    );
    match node.kind {
        Kind::Work(_) => {
            let succeeded = work.iter().any(|call| call.reply == Reply::Ok);
            ensure!(run, node, succeeded == (node.outcome == Outcome::Succeeded), "its outcome is wrong");
            let is_limited = matches!(run.nodes[node.parent.unwrap()].kind, Kind::FanOut(all) if all.max_failures.is_some());
            let is_excused = is_limited || node.ended >= wanted_until(run, node);
            let goes_without = node.is_tolerant() && (is_rescued || fallbacks.is_empty());
            ensure!(
                run,
                node,
                node.outcome != Outcome::Failed || !goes_without || is_excused,
                "it failed to degrade"
            );
        }
        Kind::FanOut(fan_out) => {
            let recovered = run
                .children(node)
                .filter(|item| item.outcome == Outcome::Degraded && !run.went_through(item));
            ensure!(
                run,
                node,
                recovered.count() <= fan_out.max_failures.unwrap_or(usize::MAX),
                "too many failed"
            );
        }
        Kind::Flow(_) | Kind::Loop { .. } | Kind::Return | Kind::Wait(_) => {}
    }
    let has_degraded = run.children(node).any(|child| child.outcome == Outcome::Degraded);
    ensure!(
        run,
        node,
        node.outcome != Outcome::Succeeded || (run.went_through(node) && !has_degraded),
        "it hides a failure"
    );
}

fn alerts_if_it_failed(run: &History, node: &Node) {
    let Kind::Flow(flow) = node.kind else { return };
    let path = inside(&node.path, "alert");
    let alerts = Vec::from_iter(run.calls.iter().filter(|call| call.path == path));
    let (must, may) = if node.id == 0 {
        let failed = matches!(run.report.status, Status::Failed | Status::Stuck);
        (failed, failed)
    } else {
        (node.outcome == Outcome::Failed, run.children(node).any(|child| child.outcome == Outcome::Failed))
    };
    ensure!(
        run,
        node,
        (usize::from(must && flow.alerts)..=usize::from(may)).contains(&alerts.len()),
        "it alerts wrongly"
    );
    let others = run.calls.iter().filter(|call| call.role != Role::Alert);
    let comes_last =
        others.map(|call| call.ended).max().is_none_or(|last| alerts.iter().all(|alert| last < alert.began));
    ensure!(run, node, comes_last, "it alerted before all was undone");
}
