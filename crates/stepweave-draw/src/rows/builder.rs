//! Makes the rows of tries, steps, undos and attempts.

use std::time::Duration;

use stepweave::{AttemptReport, Outcome, Resolved, Status, StepReport, UndoStatus};

use super::phases::{MIN_WAIT, Phase, attempt_phases, attempts_and_pauses, queue_and_work};
use super::{Row, Section};
use crate::color::StatusColor;
use crate::limits::{RowLimits, Selection, select};
use crate::text::{count_labels, counted, format_duration, outcome_label, printable};
use crate::tree::{Interval, Node, Tree, attempt_interval};

/// Real flows nest far less deeply. The limit keeps a made-up report from overflowing the stack.
const MAX_DEPTH: usize = 64;
const MAY_BE_APPLIED: &str = "it may have been applied: check the backend before sending it again";

pub struct RowBuilder<'a> {
    pub tree: &'a Tree<'a>,
    pub limits: RowLimits,
    /// The section that new rows go in.
    pub section: Section,
    pub rows: Vec<Row>,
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

    /// Adds a row for each try, and below an earlier one the steps and undos that left it stuck.
    pub fn add_tries(&mut self) {
        let report = self.tree.report;
        for (index, each) in report.tries.iter().enumerate() {
            let next = report.tries.get(index + 1);
            let status = if next.is_some() { Status::Stuck } else { report.status };
            let interval = each.started..each.started + each.elapsed;
            let stuck_for = next.filter(|next| next.number.checked_sub(1) == Some(each.number));
            let stuck_for = stuck_for.map(|next| format_duration(next.started.saturating_sub(interval.end)));
            let own_error = each.error.as_ref().filter(|_| next.is_some() && each.failed_steps.is_empty());
            self.push(Row {
                name: format!("try {}", each.number),
                color: StatusColor::of_run(status),
                phases: vec![(Phase::Inside, interval.clone())],
                interval: Some(interval),
                outcome: status.to_string(),
                remarks: Vec::from_iter(stuck_for.map(|time| format!("retried {time} later"))),
                errors: Vec::from_iter(own_error.map(|error| printable(&error.message))),
                ..Row::default()
            });
            let failed = Tree::flat(report, &each.failed_steps);
            let mut inner = RowBuilder { tree: &failed, rows: Vec::new(), ..*self };
            for (id, Node { step, .. }) in failed.nodes.iter().enumerate() {
                if step.outcome == Outcome::Failed || step.undo != Some(UndoStatus::Failed) {
                    inner.add_step(id, 0);
                }
            }
            for node in failed.nodes.iter().rev().filter(|node| node.undo == Some(UndoStatus::Failed)) {
                inner.add_undo(node);
            }
            self.rows.extend(inner.rows.into_iter().map(|row| Row {
                depth: row.depth + 1,
                step: None,
                ..row
            }));
        }
    }

    pub fn add_siblings(&mut self, ids: &[usize], depth: usize) {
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
        let phase = match step.outcome {
            _ if node.is_container() => Phase::Inside,
            _ if step.is_wait => Phase::Waiting,
            Outcome::Running if step.attempts == 0 => Phase::Queued,
            Outcome::Running => Phase::InFlight,
            _ => Phase::Ran,
        };
        self.add_with_details(row, phase, step.queued, &step.attempt_log, &node.children);
        if step.children_omitted > 0 {
            let name = format!("{} more", step.children_omitted);
            self.push(Row {
                depth: depth + 1,
                name,
                is_minor: true,
                outcome: "not listed".into(),
                ..Row::default()
            });
        }
    }

    pub fn add_undos(&mut self) {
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
        let mut remarks = remarks(attempts, Duration::ZERO);
        remarks.extend(step.undo_resolved.map(resolved_remark));
        let row = Row {
            name: format!("undo {}", printable(&step.name)),
            color: StatusColor::of_undo(step.undo, self.tree.report.status),
            interval: node.undo_interval(),
            outcome: undo_label(node).into(),
            remarks,
            errors: errors.into_iter().flatten().map(printable).collect(),
            ..Row::default()
        };
        let phase = match step.undo {
            _ if !node.undo_children.is_empty() => Phase::Inside,
            Some(UndoStatus::Running) => Phase::InFlight,
            _ => Phase::Ran,
        };
        self.add_with_details(row, phase, Duration::ZERO, &step.undo_attempt_log, &node.undo_children);
    }

    /// Adds the row of a step or an undo, and below it the rows of its attempts and of the steps inside it. The bar is
    /// drawn as `phase`, unless the attempts tell more.
    fn add_with_details(
        &mut self,
        mut row: Row,
        phase: Phase,
        queued: Duration,
        log: &[AttemptReport],
        children: &[usize],
    ) {
        row.phases = match row.interval.clone() {
            None => Vec::new(),
            Some(interval) if matches!(phase, Phase::Inside | Phase::Waiting) => vec![(phase, interval)],
            Some(interval) if log.is_empty() => queue_and_work(interval, queued, phase),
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
    remarks.extend(step.resolved.map(resolved_remark));
    remarks
}

fn resolved_remark(resolved: Resolved) -> String {
    format!("resolved as {}", resolved.as_str().replace('_', " "))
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
