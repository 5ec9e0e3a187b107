//! Decides what a waterfall shows, as plain rows, so that the terminal and the HTML page only have to draw them.

use std::collections::BTreeSet;
use std::time::Duration;

use stepweave::{AttemptReport, Outcome, StepReport, UndoStatus};

use crate::color::StatusColor;
use crate::limits::{RowLimits, Selection, select};
use crate::text::{count_labels, counted, format_duration, outcome_label, printable};
use crate::tree::{Interval, Node, Tree};

/// Real flows nest far less deeply. The limit keeps a made-up report from overflowing the stack.
const MAX_DEPTH: usize = 64;
/// Taking a free slot of a pool takes some microseconds, which is not shown as a wait.
const MIN_WAIT: Duration = Duration::from_micros(500);
const MAY_BE_APPLIED: &str = "it may have been applied: check the backend before sending it again";

/// The parts of a waterfall, in their order.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Section {
    #[default]
    Steps,
    Undo,
    OnFailure,
}

/// What was going on during part of a bar.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    /// The steps inside this one were running.
    Inside,
    Paused,
    Queued,
    /// An attempt was running, and later failed or was cut off.
    Unsuccessful,
    Ran,
}

/// One line of a waterfall. All of its text is [`printable`].
#[derive(Default)]
pub struct Row {
    pub section: Section,
    pub depth: usize,
    pub name: String,
    /// The step's id in the tree. The rows of attempts, undos and collapsed steps have no id.
    pub step: Option<usize>,
    /// Whether the row is an attempt, or stands for several collapsed rows.
    pub is_minor: bool,
    pub is_critical: bool,
    pub color: StatusColor,
    pub interval: Option<Interval>,
    /// The parts of the bar. Where they overlap, later ones are drawn on top.
    pub phases: Vec<(Phase, Interval)>,
    pub outcome: String,
    pub remarks: Vec<String>,
    pub errors: Vec<String>,
}

impl Phase {
    pub fn label(self) -> &'static str {
        match self {
            Self::Inside => "steps inside",
            Self::Paused => "pause",
            Self::Queued => "queued",
            Self::Unsuccessful => "failed or cut off",
            Self::Ran => "ran",
        }
    }
}

/// The phases that the legend of these rows must explain.
pub fn phases_in(rows: &[Row]) -> impl Iterator<Item = Phase> {
    let phases = rows.iter().flat_map(|row| &row.phases).map(|(phase, _)| *phase);
    BTreeSet::from_iter(phases).into_iter().rev()
}

pub fn rows(tree: &Tree<'_>, limits: RowLimits) -> Vec<Row> {
    let (handlers, steps): (Vec<_>, Vec<_>) =
        tree.roots.iter().partition(|&&id| tree.nodes[id].step.on_failure);
    let mut builder = RowBuilder { tree, limits, section: Section::Steps, rows: Vec::new() };
    builder.add_siblings(&steps, 0);
    builder.section = Section::Undo;
    builder.add_undos();
    builder.section = Section::OnFailure;
    builder.add_siblings(&handlers, 0);
    match limits.halved() {
        Some(smaller) if builder.rows.len() > limits.total => rows(tree, smaller),
        _ => builder.rows,
    }
}

struct RowBuilder<'a> {
    tree: &'a Tree<'a>,
    limits: RowLimits,
    /// The section that new rows go in.
    section: Section,
    rows: Vec<Row>,
}

/// A step, an undo or an attempt that gets no row of its own.
struct Hidden {
    outcome: &'static str,
    interval: Option<Interval>,
}

impl RowBuilder<'_> {
    fn push(&mut self, row: Row) {
        self.rows.push(Row { section: self.section, ..row });
    }

    fn add_siblings(&mut self, ids: &[usize], depth: usize) {
        let limit = match self.tree.are_numbered(ids) {
            _ if depth > MAX_DEPTH => 0,
            true => self.limits.items,
            false => self.limits.steps,
        };
        let Selection { shown, hidden } = select(self.tree, ids, limit);
        for id in shown {
            self.add_step(id, depth);
        }
        let hidden = hidden.iter().map(|&id| {
            let node = &self.tree.nodes[id];
            Hidden { outcome: outcome_label(node.step.outcome), interval: node.interval() }
        });
        self.add_collapsed(depth, hidden.collect());
    }

    fn add_step(&mut self, id: usize, depth: usize) {
        let nodes = &self.tree.nodes;
        let node = &nodes[id];
        let step = node.step;
        let name = match node.parent {
            Some(parent) if node.is_numbered() => format!("{}/{}", nodes[parent].label, node.label),
            _ => node.label.into(),
        };
        let mut errors = Vec::new();
        if let Some(error) = &step.original_error {
            errors.push(printable(&format!("before its fallback: {}", error.message)));
        }
        if let Some(error) = &step.error {
            // A nested flow or a fan-out repeats the error of a step inside it, which has a row of its own.
            let is_from_inside = error.step.is_some()
                || node.children.iter().any(|&child| nodes[child].step.error.as_ref() == Some(error));
            if !is_from_inside {
                errors.push(printable(&error.message));
            }
        }
        if step.unsafe_to_repeat && step.undo.is_none() {
            errors.push(MAY_BE_APPLIED.into());
        }
        let row = Row {
            depth,
            name: printable(&name),
            step: Some(id),
            is_critical: node.is_critical,
            color: StatusColor::of_step(step.outcome),
            interval: node.interval(),
            outcome: outcome_label(step.outcome).into(),
            remarks: step_remarks(step),
            errors,
            ..Row::default()
        };
        self.add_with_details(row, step.queued, &step.attempt_log, &node.children);
    }

    fn add_undos(&mut self) {
        let nodes = &self.tree.nodes;
        let with_undo = (0..nodes.len()).rev().filter(|&id| nodes[id].step.undo.is_some());
        let (outer, inner): (Vec<_>, Vec<_>) = with_undo.partition(|&id| nodes[id].parent.is_none());
        let outer = select(self.tree, &outer, self.limits.steps);
        let inner = select(self.tree, &inner, self.limits.items);
        let mut shown = [outer.shown, inner.shown].concat();
        shown.sort_by_key(|&id| nodes[id].step.undo_started.unwrap_or(Duration::MAX));
        for id in shown {
            self.add_undo(&nodes[id]);
        }
        let hidden = outer.hidden.iter().chain(&inner.hidden);
        let hidden =
            hidden.map(|&id| Hidden { outcome: undo_label(&nodes[id]), interval: nodes[id].undo_interval() });
        self.add_collapsed(0, hidden.collect());
    }

    fn add_undo(&mut self, node: &Node<'_>) {
        let step = node.step;
        let errors = [
            step.undo_error.as_ref().map(|error| &*error.message),
            step.unsafe_to_repeat.then_some(MAY_BE_APPLIED),
            step.undo_found_nothing.then_some("the backend had nothing to undo"),
        ];
        let attempts = step.undo_attempt_log.last().map_or(0, |last| last.number as usize);
        let row = Row {
            name: format!("undo {}", printable(&step.name)),
            color: if step.undo == Some(UndoStatus::Done) { StatusColor::Undo } else { StatusColor::Bad },
            interval: node.undo_interval(),
            outcome: undo_label(node).into(),
            remarks: remarks(attempts, Duration::ZERO),
            errors: errors.into_iter().flatten().map(printable).collect(),
            ..Row::default()
        };
        self.add_with_details(row, Duration::ZERO, &step.undo_attempt_log, &node.undo_children);
    }

    /// Adds the row of a step or an undo, and below it the rows of its attempts and of the steps inside it.
    fn add_with_details(
        &mut self,
        mut row: Row,
        queued: Duration,
        log: &[AttemptReport],
        children: &[usize],
    ) {
        row.phases = match row.interval.clone() {
            None => Vec::new(),
            Some(interval) if !children.is_empty() => vec![(Phase::Inside, interval)],
            Some(interval) if log.is_empty() => queue_and_work(interval, queued, Phase::Ran),
            Some(interval) => attempts_and_pauses(log, interval.end),
        };
        let depth = row.depth + 1;
        let color = row.color;
        let last_error = row.errors.last().cloned();
        self.push(row);
        if log.len() > 1 {
            self.add_attempts(log, depth, color, last_error);
        }
        self.add_siblings(children, depth);
    }

    /// Adds rows for the first attempts and the last one. An error is left out if the row above has the same one.
    fn add_attempts(
        &mut self,
        log: &[AttemptReport],
        depth: usize,
        parent_color: StatusColor,
        mut error_above: Option<String>,
    ) {
        let last = log.len() - 1;
        let first_hidden = (self.limits.items - 1).min(last);
        for index in (0..first_hidden).chain([last]) {
            if index == last {
                let hidden = log[first_hidden..last].iter().map(|attempt| Hidden {
                    outcome: attempt.outcome.as_str(),
                    interval: Some(attempt_interval(attempt)),
                });
                self.add_collapsed(depth, hidden.collect());
            }
            let attempt = &log[index];
            let mut remarks = remarks(1, attempt.queued);
            if let Some(previous) = log[..index].last() {
                let pause = attempt.started.saturating_sub(attempt_interval(previous).end);
                if pause >= MIN_WAIT {
                    remarks.insert(0, format!("paused {}", format_duration(pause)));
                }
            }
            let color = match (parent_color, attempt.outcome) {
                (StatusColor::Undo, Outcome::Succeeded) => StatusColor::Undo,
                (_, outcome) => StatusColor::of_step(outcome),
            };
            let error = attempt.error.as_ref().map(|error| printable(&error.message));
            let errors = match &error {
                Some(message) if error != error_above => vec![message.clone()],
                _ => Vec::new(),
            };
            self.push(Row {
                depth,
                name: format!("attempt {}", attempt.number),
                is_minor: true,
                color,
                interval: Some(attempt_interval(attempt)),
                phases: attempt_phases(attempt),
                outcome: attempt.outcome.to_string(),
                remarks,
                errors,
                ..Row::default()
            });
            error_above = error;
        }
    }

    /// Adds one row that stands for everything in `hidden`, unless that is empty.
    fn add_collapsed(&mut self, depth: usize, hidden: Vec<Hidden>) {
        if hidden.is_empty() {
            return;
        }
        let intervals = hidden.iter().filter_map(|hidden| hidden.interval.clone());
        let interval = intervals.reduce(|all, one| all.start.min(one.start)..all.end.max(one.end));
        let phases = match &interval {
            Some(interval) => vec![(Phase::Inside, interval.clone())],
            None => Vec::new(),
        };
        let mut counts = count_labels(hidden.iter().map(|hidden| hidden.outcome));
        let commonest = counts.remove(0);
        self.push(Row {
            depth,
            name: format!("{} more", hidden.len()),
            is_minor: true,
            phases,
            interval,
            outcome: commonest,
            remarks: counts,
            ..Row::default()
        });
    }
}

fn undo_label(node: &Node<'_>) -> &'static str {
    node.step.undo.map_or("", UndoStatus::as_str)
}

fn step_remarks(step: &StepReport) -> Vec<String> {
    let mut remarks = remarks(step.attempts as usize, step.queued);
    if let Some(usage) = step.cache {
        remarks.push(format!("cache {usage}"));
    }
    if let Some(rounds) = step.rounds {
        remarks.push(counted(rounds as usize, "round"));
    }
    if step.rounds_dropped > 0 {
        remarks.push(format!("{} not kept", step.rounds_dropped));
    }
    if step.returned {
        remarks.push("returned".into());
    }
    remarks
}

fn remarks(attempts: usize, queued: Duration) -> Vec<String> {
    let mut remarks = Vec::new();
    if attempts > 1 {
        remarks.push(counted(attempts, "attempt"));
    }
    if queued >= MIN_WAIT {
        remarks.push(format!("queued {}", format_duration(queued)));
    }
    remarks
}

fn attempt_interval(attempt: &AttemptReport) -> Interval {
    attempt.started..attempt.started + attempt.queued + attempt.ran
}

/// Splits an interval into the wait in a pool's queue, if there was one, and the `work` that followed, if any did.
fn queue_and_work(
    Interval { start, end }: Interval,
    queued: Duration,
    work: Phase,
) -> Vec<(Phase, Interval)> {
    let began = if queued >= MIN_WAIT { end.min(start + queued) } else { start };
    let mut phases = Vec::new();
    if began > start {
        phases.push((Phase::Queued, start..began));
    }
    if phases.is_empty() || began < end {
        phases.push((work, began..end));
    }
    phases
}

fn attempt_phases(attempt: &AttemptReport) -> Vec<(Phase, Interval)> {
    let work = if attempt.outcome == Outcome::Succeeded { Phase::Ran } else { Phase::Unsuccessful };
    queue_and_work(attempt_interval(attempt), attempt.queued, work)
}

/// The time from the last attempt to `end` counts as a pause too: it was spent in a fallback, or in a pause that was
/// cut short.
fn attempts_and_pauses(log: &[AttemptReport], end: Duration) -> Vec<(Phase, Interval)> {
    let mut phases = Vec::new();
    let mut busy_until = log[0].started;
    for attempt in log {
        phases.push((Phase::Paused, busy_until..attempt.started));
        phases.extend(attempt_phases(attempt));
        busy_until = busy_until.max(attempt_interval(attempt).end);
    }
    phases.push((Phase::Paused, busy_until..end));
    phases
        .retain(|(phase, interval)| *phase != Phase::Paused || interval.start + 4 * MIN_WAIT <= interval.end);
    phases.sort_by_key(|(phase, _)| *phase);
    phases
}
