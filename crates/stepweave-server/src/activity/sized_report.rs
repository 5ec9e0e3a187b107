//! A report that stays in memory, and its size.

use std::collections::HashSet;
use std::sync::Arc;

use stepweave::unstable::journal::clip;
use stepweave::unstable::progress::report_with_steps;
use stepweave::{AttemptReport, ErrorReport, Report, StepReport};

const MAX_CLIPPED_CHARS: usize = 500;

#[derive(Clone)]
pub struct SizedReport {
    pub report: Arc<Report>,
    /// About how much memory the report takes.
    pub bytes: usize,
}

impl SizedReport {
    /// A report of over `max_bytes` keeps only its outermost steps, and only the start of each error.
    pub fn new(report: &Arc<Report>, max_bytes: usize) -> Self {
        match report_bytes(report) {
            bytes if bytes <= max_bytes => Self { report: Arc::clone(report), bytes },
            _ => Self::sharing(Arc::new(outline(report))),
        }
    }

    pub fn sharing(report: Arc<Report>) -> Self {
        Self { bytes: report_bytes(&report), report }
    }
}

fn outline(report: &Report) -> Report {
    let mut outermost: Vec<StepReport> = Vec::new();
    for step in &report.steps {
        match (step.name.split_once('/'), outermost.last_mut()) {
            (None, _) => outermost.push(with_short_errors(step)),
            (Some((_, inner)), Some(outer)) if !inner.contains('/') => outer.children_omitted += 1,
            _ => {}
        }
    }
    let mut outline = report_with_steps(report, outermost);
    outline.error.iter_mut().for_each(shorten);
    for earlier in &mut outline.tries {
        earlier.error.iter_mut().for_each(shorten);
        earlier.failed_steps = earlier.failed_steps.iter().map(with_short_errors).collect();
    }
    let names = HashSet::<&str>::from_iter(outline.steps.iter().map(|step| &*step.name));
    outline.critical_path.retain(|name| names.contains(&**name));
    outline
}

fn with_short_errors(step: &StepReport) -> StepReport {
    let mut step = step.clone();
    let attempts = step.attempt_log.iter_mut().chain(&mut step.undo_attempt_log);
    let errors = [&mut step.error, &mut step.original_error, &mut step.undo_error];
    errors.into_iter().chain(attempts.map(|attempt| &mut attempt.error)).flatten().for_each(shorten);
    step
}

fn shorten(error: &mut ErrorReport) {
    for text in [&mut error.message].into_iter().chain(&mut error.code) {
        clip(text, MAX_CLIPPED_CHARS);
        text.shrink_to_fit();
    }
}

fn report_bytes(report: &Report) -> usize {
    let steps = report.steps.iter().chain(report.tries.iter().flat_map(|earlier| &earlier.failed_steps));
    size_of::<Report>()
        + text_bytes([&report.flow].into_iter().chain(&report.request_id).chain(&report.critical_path))
        + error_bytes(&report.error)
        + report.tries.iter().map(|earlier| error_bytes(&earlier.error)).sum::<usize>()
        + steps.map(step_bytes).sum::<usize>()
}

fn step_bytes(step: &StepReport) -> usize {
    let attempt_bytes = |attempt: &AttemptReport| {
        size_of::<AttemptReport>() + text_bytes(&attempt.thread) + error_bytes(&attempt.error)
    };
    size_of::<StepReport>()
        + text_bytes([&step.name].into_iter().chain(&step.needs).chain(&step.thread))
        + [&step.error, &step.original_error, &step.undo_error].into_iter().map(error_bytes).sum::<usize>()
        + step.attempt_log.iter().chain(&step.undo_attempt_log).map(attempt_bytes).sum::<usize>()
}

fn error_bytes(error: &Option<ErrorReport>) -> usize {
    let Some(error) = error else { return 0 };
    text_bytes([&error.message].into_iter().chain(&error.step).chain(&error.code))
}

/// Each text is an allocation of its own, which costs about as much again as a `String`.
fn text_bytes<'a>(texts: impl IntoIterator<Item = &'a String>) -> usize {
    texts.into_iter().map(|text| size_of::<String>() + text.len()).sum()
}
