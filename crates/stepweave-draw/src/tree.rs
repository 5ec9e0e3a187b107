//! A report lists its steps flat, by path. This module rebuilds the tree that those paths describe.

use std::collections::HashSet;
use std::ops::Range;
use std::time::Duration;

use stepweave::{AttemptReport, Outcome, Report, StepReport, UndoStatus};

/// A stretch of time, measured from the start of the run.
pub type Interval = Range<Duration>;

pub struct Tree<'a> {
    pub report: &'a Report,
    /// One node for each of the report's steps, in the same order. A node's id is its index here.
    pub nodes: Vec<Node<'a>>,
    /// The steps that are inside no other step.
    pub roots: Vec<usize>,
}

pub struct Node<'a> {
    pub step: &'a StepReport,
    pub parent: Option<usize>,
    /// The last segment of the step's path.
    pub label: &'a str,
    /// The step's items, rounds or nested steps.
    pub children: Vec<usize>,
    /// The steps of the flow that this step's undo ran.
    pub undo_children: Vec<usize>,
    /// Whether this step or one inside it is on the critical path.
    pub is_critical: bool,
    /// The highest severity among this step and those inside it.
    pub severity: Severity,
    /// The worst status among the undos of this step and of those inside it.
    pub undo: Option<UndoStatus>,
}

/// How much a step matters to a reader, from the least to the most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    None,
    Retried,
    Degraded,
    UndoOwed,
    Failed,
    FailedTheRun,
    UndoFailed,
    /// The step or its undo has not ended. Whoever looks at a run so far wants to see that first.
    Unfinished,
}

impl<'a> Tree<'a> {
    pub fn new(report: &'a Report) -> Self {
        let critical: HashSet<_> = report.critical_path.iter().collect();
        let failing_step = report.error.as_ref().and_then(|error| error.step.as_ref());
        let mut nodes: Vec<Node<'_>> = Vec::new();
        let mut roots = Vec::new();
        // A report lists each step before the steps inside it, so a stack of ancestors finds the parent.
        let mut ancestors: Vec<usize> = Vec::new();
        for (id, step) in report.steps.iter().enumerate() {
            let path_within = |outer: &Node<'_>| step.name.strip_prefix(&outer.step.name)?.strip_prefix('/');
            while ancestors.pop_if(|outer| path_within(&nodes[*outer]).is_none()).is_some() {}
            let parent = ancestors.last().copied();
            let mut label = parent.and_then(|parent| path_within(&nodes[parent])).unwrap_or(&step.name);
            match parent.map(|parent| &mut nodes[parent]) {
                None => roots.push(id),
                Some(parent) => match label.strip_prefix("undo/") {
                    Some(within_undo) if parent.step.undo.is_some() => {
                        label = within_undo;
                        parent.undo_children.push(id);
                    }
                    _ => parent.children.push(id),
                },
            }
            nodes.push(Node {
                parent,
                label,
                is_critical: critical.contains(&step.name),
                severity: severity(step, failing_step == Some(&step.name)),
                ..Node::alone(step)
            });
            ancestors.push(id);
        }
        propagate_to_parents(&mut nodes);
        Self { report, nodes, roots }
    }

    /// A tree of a few steps from anywhere in the report's flow, in which each is a root with its whole path.
    pub fn flat(report: &'a Report, steps: &'a [StepReport]) -> Self {
        Self { report, nodes: steps.iter().map(Node::alone).collect(), roots: (0..steps.len()).collect() }
    }

    /// Whether these siblings are items or rounds, and not named steps.
    pub fn are_numbered(&self, ids: &[usize]) -> bool {
        !ids.is_empty() && ids.iter().all(|&id| self.nodes[id].is_numbered())
    }
}

impl<'a> Node<'a> {
    fn alone(step: &'a StepReport) -> Self {
        Self {
            step,
            parent: None,
            label: &step.name,
            children: Vec::new(),
            undo_children: Vec::new(),
            is_critical: false,
            severity: Severity::None,
            undo: step.undo,
        }
    }

    /// Whether the step's time is that of steps inside it, even if the report lists none of them.
    pub fn is_container(&self) -> bool {
        let has_only_pauses = self.step.rounds.is_some() && self.step.attempt_log.is_empty();
        !self.children.is_empty() || self.step.children_omitted > 0 || has_only_pauses
    }

    pub fn is_numbered(&self) -> bool {
        self.parent.is_some() && self.label.parse::<usize>().is_ok()
    }

    /// When the step ran, or `None` if it never began. A step that a return skipped may have begun.
    pub fn interval(&self) -> Option<Interval> {
        let has_begun =
            self.step.outcome != Outcome::Skipped || self.step.attempts > 0 || !self.children.is_empty();
        let started = self.step.started.filter(|_| has_begun)?;
        Some(started..started + self.step.elapsed)
    }

    pub fn undo_interval(&self) -> Option<Interval> {
        let started = self.step.undo_started?;
        Some(started..started + self.step.undo_elapsed?)
    }
}

pub fn attempt_interval(attempt: &AttemptReport) -> Interval {
    attempt.started..attempt.started + attempt.queued + attempt.ran
}

/// Makes `is_critical`, `severity` and `undo` of each node cover the steps inside it.
fn propagate_to_parents(nodes: &mut [Node<'_>]) {
    let rank = |undo: Option<UndoStatus>| match undo {
        None => 0,
        Some(UndoStatus::Failed) => 4,
        Some(UndoStatus::Running) => 3,
        Some(UndoStatus::Owed) => 2,
        Some(_) => 1,
    };
    for id in (0..nodes.len()).rev() {
        let Node { parent: Some(parent), is_critical, severity, undo, .. } = nodes[id] else { continue };
        let parent = &mut nodes[parent];
        parent.is_critical |= is_critical;
        parent.severity = parent.severity.max(severity);
        if rank(undo) >= rank(parent.undo) {
            parent.undo = undo;
        }
    }
}

fn severity(step: &StepReport, failed_the_run: bool) -> Severity {
    match (step.undo, step.outcome) {
        (Some(UndoStatus::Running), _) | (_, Outcome::Running | Outcome::Waiting) => Severity::Unfinished,
        (Some(UndoStatus::Failed), _) => Severity::UndoFailed,
        _ if failed_the_run => Severity::FailedTheRun,
        (_, Outcome::Failed) => Severity::Failed,
        (Some(UndoStatus::Owed), _) => Severity::UndoOwed,
        (_, Outcome::Degraded) => Severity::Degraded,
        _ if step.attempts > 1 => Severity::Retried,
        _ => Severity::None,
    }
}
