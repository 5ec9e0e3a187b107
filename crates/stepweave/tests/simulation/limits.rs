//! The time limits that the rules give each step.
//!
//! Past a commit the deadline no longer applies. What begins at the very instant of the commit may have come before it
//! or after it, so it has two possible limits. The same goes for what begins as a wait ends, which begins the deadlines
//! around it afresh.

use stepweave::{ErrorKind, Outcome};

use crate::case::{Body, Wait};
use crate::history::{History, Kind, NEVER, Node};

const DEFAULT_TIMEOUT: u64 = 30_000;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Limit {
    /// When it is stopped if it has sent nothing.
    pub unsent: u64,
    /// When its work is stopped. Only a commit's is later.
    pub sent: u64,
    is_past_commit: bool,
    /// The earliest of this and the limits around it.
    earliest: u64,
}

const NONE: Limit = Limit { unsent: NEVER, sent: NEVER, is_past_commit: false, earliest: NEVER };

impl Limit {
    /// For a step inside this one, which begins `at` and has its `own` limit, when the deadline does not apply.
    fn without_deadline(self, node: &Node, at: u64, own: u64) -> u64 {
        let limit = own.min(if self.is_past_commit { self.unsent } else { NEVER });
        match (limit, self.earliest) {
            (NEVER, NEVER) if !is_write(node) => NEVER,
            (NEVER, NEVER) => at + DEFAULT_TIMEOUT,
            (NEVER, deadline) => deadline.max(at + DEFAULT_TIMEOUT),
            _ => limit,
        }
    }

    fn of_step(self, node: &Node, is_past_commit: bool) -> Self {
        let free = self.without_deadline(node, node.started, node.own_limit);
        let usual = self.unsent.min(node.own_limit);
        let unsent = match node.kind {
            Kind::Work(_) if is_past_commit => free,
            Kind::Work(_) if usual == NEVER && is_write(node) => node.started + DEFAULT_TIMEOUT,
            _ if is_past_commit && !self.is_past_commit => node.own_limit,
            _ => usual,
        };
        let is_commit = matches!(node.kind, Kind::Work(plan) if matches!(plan.body, Body::Commit));
        Self {
            unsent,
            sent: if is_commit { free } else { unsent },
            is_past_commit,
            earliest: self.earliest.min(unsent),
        }
    }
}

fn is_write(node: &Node) -> bool {
    matches!(node.kind, Kind::Work(plan) if matches!(plan.body, Body::Commit | Body::Write { .. }))
}

/// Whether this time may be before the run committed, and whether it may be after.
fn sides_of_commit(run: &History, at: u64) -> impl Iterator<Item = bool> + use<> {
    let committed = run.committed_at().unwrap_or(NEVER);
    [(at <= committed).then_some(false), (at >= committed).then_some(true)].into_iter().flatten()
}

/// The limits that the node's container may have had at this time.
fn around(run: &History, node: &Node, at: u64) -> Vec<Limit> {
    node.parent.map_or(vec![NONE], |parent| of_container(run, &run.nodes[parent], at))
}

pub fn of_container(run: &History, container: &Node, at: u64) -> Vec<Limit> {
    if let Some(known) = run.known_limits.borrow().get(&(container.id, at)) {
        return known.clone();
    }
    let limits = after_waits(run, container, at);
    run.known_limits.borrow_mut().insert((container.id, at), limits.clone());
    limits
}

/// A container's limits, given the waits inside it that have ended by this time.
fn after_waits(run: &History, container: &Node, at: u64) -> Vec<Limit> {
    let (instant, lasting): (Vec<_>, Vec<_>) =
        ended_waits(run, container).partition(|wait| may_spin(run, wait, container));
    let ends = Vec::from_iter(lasting.into_iter().map(Node::work_ended));
    let mut limits = match ends.iter().filter(|&&end| end < at).max() {
        Some(&end) => restarted(run, container, end),
        None => possible(run, container),
    };
    if ends.contains(&at) {
        limits.extend(restarted(run, container, at));
    }
    let is_latest = |&end: &u64| end <= at && ends.iter().all(|&other| other <= end || other >= at);
    for end in instant.into_iter().map(Node::work_ended).filter(is_latest) {
        limits.extend(restarted(run, container, end));
    }
    with_loop_past_commit(run, container, at, limits)
}

fn ended_waits<'r, 'a>(run: &'r History<'a>, container: &'r Node) -> impl Iterator<Item = &'r Node<'a>> {
    let has_ended =
        |wait: &&Node| wait.outcome == Outcome::Succeeded || wait.own_error() == Some(ErrorKind::Timeout);
    let waits = run.nodes.iter().filter(|node| matches!(node.kind, Kind::Wait(_)));
    waits.filter(has_ended).filter(|wait| run.is_within(wait, container))
}

/// Whether the wait was due as it began, in a later round of a loop within the container. It then begins the container's
/// deadline afresh only if it is that loop's first wait.
fn may_spin(run: &History, wait: &Node, container: &Node) -> bool {
    let is_later_round = |node: &Node| {
        let parent = node.parent.map(|parent| &run.nodes[parent]);
        !node.needs.is_empty()
            && parent.is_some_and(|parent| {
                matches!(parent.kind, Kind::Loop { .. }) && run.is_within(parent, container)
            })
    };
    let is_instant = matches!(wait.kind, Kind::Wait(Wait::Timer(0)))
        || of_wait(run, wait).iter().any(|&limit| limit <= wait.started);
    is_instant && run.lineage(wait).any(is_later_round)
}

/// A container's limits once a wait inside it has ended. A wait that spins leaves those around its loop as they were.
fn restarted(run: &History, container: &Node, at: u64) -> Vec<Limit> {
    let own = container.own_timeout.min(container.kind.deadline_from(at));
    let parent = container.parent.map(|parent| &run.nodes[parent]);
    let mut arounds = parent.map_or(vec![NONE], |parent| restarted(run, parent, at));
    if let Some(parent) = parent
        && ended_waits(run, container).any(|wait| wait.work_ended() == at && may_spin(run, wait, parent))
    {
        arounds.extend(of_container(run, parent, at));
    }
    let mut limits = Vec::new();
    for Limit { is_past_commit, .. } in possible(run, container) {
        for around in &arounds {
            let unsent = if is_past_commit && !around.is_past_commit { own } else { own.min(around.unsent) };
            limits.push(Limit {
                unsent,
                sent: unsent,
                is_past_commit,
                earliest: around.earliest.min(unsent),
            });
        }
    }
    with_loop_past_commit(run, container, at, limits)
}

/// From its first round after a commit, a loop has the limits of one that began past the commit.
fn with_loop_past_commit(run: &History, container: &Node, at: u64, mut limits: Vec<Limit>) -> Vec<Limit> {
    let committed = run.committed_at().unwrap_or(NEVER);
    if matches!(container.kind, Kind::Loop { .. }) && committed <= at {
        let rounds = run.children(container).filter(|round| round.has_started() && round.ended < at);
        if rounds.map(|round| round.ended).max().is_some_and(|ended| committed < ended) {
            limits.clear();
        }
        for at in [container.started, at] {
            limits
                .extend(around(run, container, at).into_iter().map(|around| around.of_step(container, true)));
        }
    }
    limits.sort_unstable();
    limits.dedup();
    limits
}

/// When a wait may have to time out. No deadline counts, and past a commit only the timeouts of what began after it.
pub fn of_wait(run: &History, wait: &Node) -> Vec<u64> {
    let timeouts = run.lineage(wait).scan(NEVER, |earliest, node| {
        *earliest = node.own_timeout.min(*earliest);
        Some((node, *earliest))
    });
    let timeouts = Vec::from_iter(timeouts);
    let committed = run.committed_at().unwrap_or(NEVER);
    let may_be_outermost = |node: &Node| match node.parent.map(|parent| &run.nodes[parent]) {
        None => true,
        Some(parent) => committed <= wait.started && parent.started <= committed,
    };
    let may_count = |node: &Node| {
        wait.started <= committed || committed <= node.started || matches!(node.kind, Kind::Loop { .. })
    };
    let counted = timeouts.into_iter().take_while(|(node, _)| may_count(node));
    counted.filter(|(node, _)| may_be_outermost(node)).map(|(_, timeout)| timeout).collect()
}

pub fn possible(run: &History, node: &Node) -> Vec<Limit> {
    let mut limits = Vec::new();
    for around in around(run, node, node.started) {
        let sides = sides_of_commit(run, node.started).filter(|&is_past| is_past || !around.is_past_commit);
        limits.extend(sides.map(|is_past| around.of_step(node, is_past)));
    }
    limits.dedup();
    limits
}

pub fn of_fallback(run: &History, node: &Node, began: u64) -> Vec<u64> {
    let limit = |around: Limit, is_past| {
        if is_past { around.without_deadline(node, began, NEVER) } else { around.unsent }
    };
    let arounds = around(run, node, began).into_iter();
    arounds
        .flat_map(|around| sides_of_commit(run, began).map(move |is_past| limit(around, is_past)))
        .collect()
}
