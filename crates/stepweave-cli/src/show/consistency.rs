//! Refuses a report that no run could have made, as its picture would mislead.

use std::collections::HashSet;
use std::time::Duration;

use stepweave::Report;

/// A step's end and its run's are read from the clock apart.
const SLACK: Duration = Duration::from_secs(1);

pub fn check(report: &Report) -> Result<(), String> {
    let mut above = HashSet::new();
    for step in &report.steps {
        let name = step.name.as_str();
        if let Some(need) = step.needs.iter().find(|need| !is_among(&above, need)) {
            return Err(format!("step `{name}` needs `{need}`, which is not listed before it"));
        }
        // The steps of an undo can share their paths with those of a nested step called `undo`.
        if !above.insert((name, step.on_failure)) && !name.contains("/undo") {
            return Err(format!("step `{name}` is listed twice"));
        }
        let attempts = step.attempt_log.iter().chain(&step.undo_attempt_log);
        let mut ends = attempts.map(|attempt| attempt.started + attempt.queued + attempt.ran).chain([
            step.started.unwrap_or_default() + step.elapsed,
            step.undo_started.unwrap_or_default() + step.undo_elapsed.unwrap_or_default(),
        ]);
        if ends.any(|end| end > report.elapsed + SLACK) {
            return Err(format!("step `{name}` ends after the run does"));
        }
    }
    match report.critical_path.iter().find(|name| !is_among(&above, name)) {
        Some(name) => Err(format!("`{name}` is on the critical path, but is not one of the steps")),
        None => Ok(()),
    }
}

fn is_among(steps: &HashSet<(&str, bool)>, name: &str) -> bool {
    [false, true].into_iter().any(|on_failure| steps.contains(&(name, on_failure)))
}
