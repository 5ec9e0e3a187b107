//! Warns of time limits that are missing, or that do not add up.

use std::time::Duration;

use humantime::format_duration;

use super::Reviewer;
use crate::syntax::{Action, RetrySettings, StepDefinition};

/// The engine's concurrency for a fan-out that names none.
const DEFAULT_CONCURRENCY: u32 = 16;

/// When a step ends at the latest.
#[derive(Clone, Copy, Default)]
struct LatestEnd {
    time: Duration,
    /// The step before it on the longest path.
    previous: Option<usize>,
}

/// The time that a step or an undo has.
#[derive(Clone, Copy)]
struct TimeLimit {
    time: Duration,
    /// The key that sets it: `timeout` or `deadline`.
    key: &'static str,
}

/// The shorter of two times, where `None` is no limit.
fn shorter(first: Option<Duration>, second: Option<Duration>) -> Option<Duration> {
    match (first, second) {
        (Some(first), Some(second)) => Some(first.min(second)),
        _ => first.or(second),
    }
}

fn runs_waiting_flow(step: &StepDefinition) -> bool {
    step.action.nested().is_some_and(|inner| inner.waits())
}

impl Reviewer<'_> {
    /// Gives the longest that the flow can work without a wait, leaving out calls that have no limit, and counting a
    /// fan-out as one item unless the file lists its items.
    pub(super) fn review_time(&mut self, is_nested: bool) -> Duration {
        let file = self.file;
        let deadline = (!is_nested || file.deadline.is_some()).then(|| file.deadline_or_default());
        let mut latest = vec![LatestEnd::default(); file.steps.len()];
        for &index in &file.order {
            let step = &file.steps[index];
            self.review_limits(step, deadline.filter(|_| !step.on_failure));
            // The deadline begins afresh when a wait ends, so a path begins again at a step that always waits.
            let always_waits = |step: &StepDefinition| step.longest_wait().is_some() && step.when.is_none();
            let needs =
                step.needs.iter().map(|need| need.value).filter(|&need| !always_waits(&file.steps[need]));
            let previous = needs.max_by_key(|&need| latest[need].time).filter(|_| !runs_waiting_flow(step));
            let start = previous.map_or(Duration::ZERO, |previous| latest[previous].time);
            let time = start.saturating_add(self.worst_case(step).unwrap_or_default());
            latest[index] = LatestEnd { time, previous };
        }
        let Some(last) = (0..file.main_steps().len()).max_by_key(|&index| latest[index].time) else {
            return Duration::ZERO;
        };
        let total = latest[last].time;
        let Some(deadline) = deadline.filter(|&deadline| total > deadline) else { return total };
        let mut parts = Vec::new();
        for index in std::iter::successors(Some(last), |&index| latest[index].previous) {
            let step = &file.steps[index];
            if let Some(time) = self.worst_case(step).filter(|time| !time.is_zero()) {
                parts.push(format!("{} {}", step.name, format_duration(time)));
            }
        }
        parts.reverse();
        let default = if file.deadline.is_none() { "default " } else { "" };
        self.warn(
            "over-deadline",
            file.deadline.map_or(file.steps[last].span, |deadline| deadline.span),
            format!(
                "the steps can take {}, past the {default}deadline of {}",
                format_duration(total),
                format_duration(deadline)
            ),
            format!("the longest path is {}; shorten a timeout or lengthen the deadline", parts.join(" + ")),
        );
        deadline
    }

    /// The longest that a step can take, or `None` if nothing but the deadline limits it.
    fn worst_case(&self, step: &StepDefinition) -> Option<Duration> {
        let call = match step.action {
            Action::Wait(_) => return Some(Duration::ZERO),
            // Its timeout, its items and its rounds span waits, so they say nothing of one stretch of work.
            Action::Flow(_) if runs_waiting_flow(step) => return Some(self.nested_worst_case(&step.action)),
            // A signal goes to the store, which answers at once.
            Action::Value(_) | Action::Fail { .. } | Action::Return(_) | Action::Signal(_) => {
                Some(Duration::ZERO)
            }
            Action::Flow(_) => Some(self.nested_worst_case(&step.action)),
            Action::Connector(_) | Action::Function { .. } => None,
        };
        let round = match &step.retry {
            Some(retry) if retry.is_unlimited() => None,
            Some(retry) => shorter(retry.attempt_timeout, call)
                .map(|attempt| attempt.saturating_mul(retry.attempts).saturating_add(retry.longest_pauses())),
            None => call,
        };
        let round = shorter(step.round_timeout, round);
        let rounds = step.repeat.as_ref().map_or(round, |repeat| {
            // A loop with no `max` is meant to take as long as it needs, so only its first pause is counted.
            let most = match repeat.max {
                Some(max) => max,
                None if step.timeout.is_some() => return None,
                None => return round.map(|round| round.saturating_add(repeat.every)),
            };
            round
                .map(|round| round.saturating_mul(most).saturating_add(repeat.every.saturating_mul(most - 1)))
        });
        let item = shorter(step.timeout.map(|timeout| timeout.value), rounds)?;
        // The items run in batches of `concurrency`.
        let batches = step.for_each.as_ref().and_then(|each| {
            Some(u32::try_from(each.count()?).ok()?.div_ceil(each.concurrency.unwrap_or(DEFAULT_CONCURRENCY)))
        });
        Some(item.saturating_mul(batches.unwrap_or(1)))
    }

    fn review_limits(&mut self, step: &StepDefinition, deadline: Option<Duration>) {
        let name = &step.name;
        // An on_failure step and an undo have a limit by default.
        if self.worst_case(step).is_none() && !step.on_failure {
            let message = format!("step `{name}` has no timeout");
            self.warn(
                "no-timeout",
                step.span,
                message,
                "if it hangs, it uses up the whole deadline; give it a `timeout`",
            );
        }
        if let Some(deadline) = deadline.filter(|_| self.file.deadline.is_none())
            && step.repeat.as_ref().is_some_and(|repeat| repeat.max.is_none())
            && step.timeout.is_none()
            && step.longest_wait().is_none()
        {
            let deadline = format_duration(deadline);
            let message =
                format!("all the rounds of `{name}` must fit in the default deadline of {deadline}");
            self.warn("default-deadline", step.span, message, "give the file a `deadline`, such as `6h`");
        }
        let limit = match (step.timeout, deadline) {
            (Some(timeout), _) if deadline.is_none_or(|deadline| timeout.value <= deadline) => {
                Some(TimeLimit { time: timeout.value, key: "timeout" })
            }
            _ => deadline.map(|time| TimeLimit { time, key: "deadline" }),
        };
        if let (Some(repeat), Some(TimeLimit { time, key })) = (&step.repeat, limit)
            && repeat.every >= time
        {
            let (every, time) = (format_duration(repeat.every), format_duration(time));
            let message =
                format!("the second round of `{name}` comes after {every}, but the {key} is {time}");
            self.warn(
                "wait-cannot-fit",
                step.span,
                message,
                format!("`every` counts against the {key}: lengthen that"),
            );
        }
        if let (Some(retry), Some(limit)) = (&step.retry, limit) {
            self.review_retry(retry, limit);
        }
        if let Some(reminder) = &step.remind
            && let (Some(retry), Some(timeout)) = (&reminder.step.retry, reminder.step.timeout)
        {
            self.review_retry(retry, TimeLimit { time: timeout.value, key: "timeout" });
        }
        if let Some(undo) = &step.undo
            && let (Some(retry), Some(timeout)) = (&undo.retry, undo.timeout)
        {
            self.review_retry(retry, TimeLimit { time: timeout.value, key: "timeout" });
        }
        if let (Some(hedge), Some(TimeLimit { time: limit, key })) = (step.hedge, limit)
            && hedge.value >= limit
        {
            let message =
                format!("the hedge of `{name}` never starts within the {key} of {}", format_duration(limit));
            self.warn(
                "retry-cannot-fit",
                hedge.span,
                message,
                "hedge at about the time that 95% of calls beat",
            );
        }
    }

    fn review_retry(&mut self, retry: &RetrySettings, TimeLimit { time: limit, key }: TimeLimit) {
        let pauses = retry.longest_pauses() / 2;
        let needed =
            retry.attempt_timeout.unwrap_or_default().saturating_mul(retry.attempts).saturating_add(pauses);
        if retry.attempts == 1 || retry.is_unlimited() || (needed <= limit && pauses < limit) {
            return;
        }
        let attempts = retry.attempts;
        let needed = format_duration(needed);
        let limit = format_duration(limit);
        let message = match retry.attempt_timeout.map(format_duration) {
            Some(each) => format!(
                "{attempts} attempts of {each} and their pauses need {needed}, but the {key} is {limit}"
            ),
            None => format!(
                "the pauses between {attempts} attempts take at least {needed}, but the {key} is {limit}"
            ),
        };
        self.warn(
            "retry-cannot-fit",
            retry.span,
            message,
            format!("allow fewer or shorter attempts, or lengthen the {key}"),
        );
    }
}
