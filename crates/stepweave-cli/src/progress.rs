//! Says where a run is, for `stepweave runs` and for `stepweave run` on a terminal.

use std::time::Duration;

use stepweave::{RunProgress, StepProgress, StepState};
use stepweave_draw::text::{counted, from_now, printable, roughly};

/// A step's age is not mentioned until it is this old.
const NOTABLE_AGE: Duration = Duration::from_secs(2);

/// One printable line for each fact, with at most `max_steps` steps.
pub fn lines(progress: &RunProgress, max_steps: usize) -> Vec<String> {
    let mut lines = Vec::from_iter(progress.cancellation.iter().map(ToString::to_string));
    lines.extend(progress.steps.iter().take(max_steps).map(step_line));
    match progress.steps.len().saturating_sub(max_steps) + progress.steps_omitted {
        0 => {}
        more => lines.push(format!("and {}", counted(more, "more step"))),
    }
    lines.iter().map(|line| printable(line)).collect()
}

/// The error comes last, so that a line which is cut to fit still has its times.
fn step_line(step: &StepProgress) -> String {
    if step.state == StepState::Failed {
        return step.to_string();
    }
    let mut step = step.clone();
    let error = step.last_error.take().map(|error| format!("; the last error was: {}", error.message));
    let age = step.since.and_then(|since| since.elapsed().ok()).filter(|age| *age >= NOTABLE_AGE);
    let time = match (step.next_retry.or(step.until), age) {
        (Some(due), _) => format!(" ({})", from_now(due)),
        (None, Some(age)) => format!(" ({} so far)", roughly(age)),
        (None, None) => String::new(),
    };
    format!("{step}{time}{}", error.unwrap_or_default())
}
