//! Every write that must not stand is undone once, after those that came after it; or the run says what it owes.

use stepweave::{Outcome, UndoStatus};

use super::attempts::retries;
use crate::backend::{Reply, Role, value_of};
use crate::case::Body;
use crate::history::{History, Node};

pub fn check(run: &History) {
    for (node, plan) in run.workers() {
        let Body::Write { undo_attempts, undo_timeout } = plan.body else { continue };
        let (undos, status) = (node.calls(Role::Undo), status_of(node));
        // The smallest part of the run that was given up with this write in it.
        let given_up = run
            .lineage(node)
            .find(|above| !run.went_through(above) && (above.id == 0 || above.outcome == Outcome::Degraded));
        let Some(given_up) = given_up.filter(|_| node.took_effect()) else {
            ensure!(run, node, status.is_none() && undos.is_empty(), "it was undone needlessly");
            continue;
        };
        match run.committed_at() {
            Some(committed) if given_up.id == 0 || committed < given_up.ended => {
                ensure!(run, node, status.is_none() && undos.is_empty(), "it was undone after a commit");
            }
            Some(committed) if committed <= given_up.ended => {}
            _ => ensure!(run, node, status.is_some(), "it was left behind"),
        }
        let later = run.workers().map(|(other, _)| other).filter(|other| run.comes_after(other, node));
        let later = Vec::from_iter(
            later.filter(|other| run.is_within(other, given_up) && status_of(other).is_some()),
        );
        let is_blocked = later.iter().any(|other| status_of(other) != Some(UndoStatus::Done));
        let (Some(first), Some(last)) = (undos.first(), undos.last()) else {
            ensure!(
                run,
                node,
                status.is_none() || (status == Some(UndoStatus::Owed) && is_blocked),
                "it was not undone"
            );
            continue;
        };
        let before = later.iter().flat_map(|other| other.calls(Role::Undo)).chain(node.work());
        ensure!(
            run,
            node,
            !is_blocked && before.into_iter().all(|call| call.ended < first.began),
            "undone too early"
        );
        let ended = if last.reply == Reply::Ok { UndoStatus::Done } else { UndoStatus::Failed };
        ensure!(run, node, status == Some(ended), "its undo is reported wrongly");
        let limit = first.began.at + undo_timeout;
        retries(run, node, &undos, undo_attempts, limit);
        let value = run.went_through(node).then(|| value_of(&node.path));
        for undo in undos {
            ensure!(
                run,
                node,
                undo.deadline == Some(limit) && undo.ended.at <= limit,
                "its undo has a wrong limit"
            );
            ensure!(
                run,
                node,
                undo.reply != Reply::Dropped || undo.ended.at == limit,
                "its undo was cut off"
            );
            ensure!(
                run,
                node,
                undo.given == value && undo.step_key == node.work()[0].key,
                "its undo cannot find it"
            );
        }
    }
}

fn status_of(node: &Node) -> Option<UndoStatus> {
    node.report?.undo
}
