//! A step starts as soon as what it needs has ended, and not before, and is given their values.

use stepweave::Outcome;

use crate::backend::{FALLBACK_VALUE, Reply, Role, SIGNAL_VALUE, value_of};
use crate::case::Wait;
use crate::history::{History, Kind, NEVER, Node};

pub fn check(run: &History) {
    for node in run.nodes.iter().skip(1) {
        let calls = [node.work(), node.calls(Role::Fallback)].concat();
        let is_wanted = node.plan.is_none_or(|plan| plan.is_wanted);
        ensure!(run, node, calls.is_empty() || (is_wanted && node.has_started()), "it ran out of turn");
        if node.has_started() {
            // A container ends with its last work, even if its next was held back until the return.
            let returned_at = run.returned_at(node);
            let is_cut_short =
                node.ended >= returned_at || (returned_at != NEVER && may_be_held(run, node.ended));
            ensure!(
                run,
                node,
                is_wanted == (node.outcome != Outcome::Skipped) || is_cut_short,
                "only its condition or a return skips it"
            );
            ensure!(run, node, node.ended <= run.root().ended, "it outlived its run");
            let keeps_to_report =
                calls.iter().all(|call| node.started <= call.began.at && call.ended.at <= node.ended);
            ensure!(run, node, keeps_to_report, "its calls lie outside the time that is reported");
            starts_in_turn(run, node);
        }
    }
    for (node, _) in run.workers().filter(|(node, _)| !node.work().is_empty()) {
        let first = node.work()[0];
        for earlier in run.nodes.iter().filter(|earlier| run.comes_after(node, earlier)) {
            let calls = [earlier.work(), earlier.calls(Role::Fallback)].concat();
            ensure!(run, node, calls.iter().all(|call| call.ended < first.began), "it began too early");
        }
        let step =
            run.lineage(node).find(|step| matches!(run.nodes[step.parent.unwrap()].kind, Kind::Flow(_)));
        let step = step.unwrap();
        let round_before = if step.id == node.id { &[][..] } else { &node.needs };
        let sum = step.needs.iter().chain(round_before).map(|&need| value(run, &run.nodes[need])).sum();
        ensure!(run, node, node.work().iter().all(|call| call.given == Some(sum)), "it got wrong values");
    }
    let root = run.root();
    ensure!(run, root, run.output.is_none_or(|output| output == value(run, root)), "the output is wrong");
    ensure!(run, root, run.calls.iter().all(|call| call.ended.at <= root.ended), "a call outlived the run");
}

fn starts_in_turn(run: &History, node: &Node) {
    let parent = &run.nodes[node.parent.unwrap()];
    let needs = node.needs.iter().map(|&need| &run.nodes[need]);
    ensure!(run, node, needs.clone().all(Node::went_well), "it started without what it needs");
    let due = match parent.kind {
        Kind::FanOut(fan_out) => {
            let earlier = run.children(parent).take_while(|item| item.id < node.id);
            let mut ends =
                Vec::from_iter(earlier.map(|item| if item.has_started() { item.ended } else { NEVER }));
            ends.sort_unstable();
            ends.len().checked_sub(fan_out.concurrency).map_or(parent.started, |freed| ends[freed])
        }
        Kind::Loop { every, .. } => needs.map(|before| before.ended + every).fold(parent.started, u64::max),
        _ => needs.map(|need| need.ended).fold(parent.started, u64::max),
    };
    let is_held = may_be_held(run, due);
    ensure!(run, node, node.started == due || (is_held && node.started > due), "it started out of time");
}

/// A cancellation that comes during a commit holds new steps back until that has ended.
fn may_be_held(run: &History, at: u64) -> bool {
    run.has_commits() && run.left_at() <= at
}

fn value(run: &History, node: &Node) -> u64 {
    if let Some(step) = run.returned_by(node) {
        return step.needs.iter().map(|&need| value(run, &run.nodes[need])).sum();
    }
    match node.kind {
        Kind::Work(_) if run.went_through(node) => value_of(&node.path),
        Kind::Wait(Wait::Signal(_)) if run.went_through(node) => SIGNAL_VALUE,
        Kind::Loop { .. } if run.went_through(node) => value(run, run.children(node).last().unwrap()),
        _ if run.went_through(node) => run.children(node).map(|child| value(run, child)).sum(),
        _ if node.calls(Role::Fallback).iter().any(|call| call.reply == Reply::Ok) => FALLBACK_VALUE,
        _ => 0,
    }
}
