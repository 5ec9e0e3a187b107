//! Sums up many reports, so that the reader can tell which of them to look at.

use std::cmp::Reverse;
use std::time::Duration;

use stepweave::{Outcome, Report, Status};

use super::STRONG;
use crate::color::StatusColor;
use crate::text::{clipped, count_labels, counted, format_duration, printable, time_taken, wrapped};

const WORST_SHOWN: usize = 10;
const SLOWEST_SHOWN: usize = 5;
const MAX_REASON_COLUMNS: usize = 160;

/// A summary of the reports in one file. It keeps one line of text about each, and not the reports themselves.
#[derive(Default)]
pub struct Overview(Vec<RunLine>);

struct RunLine {
    /// The line of the file on which the report begins.
    line: usize,
    status: Status,
    elapsed: Duration,
    reason: String,
}

impl Overview {
    /// Adds the report that begins on this line of the file.
    pub fn add(&mut self, line: usize, report: &Report) {
        let reason = clipped(&printable(&reason(report)), MAX_REASON_COLUMNS);
        self.0.push(RunLine { line, status: report.status, elapsed: time_taken(report), reason });
    }

    /// How many reports were added.
    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// Draws the count of each status, the spread of durations, and the worst and the slowest runs.
    ///
    /// # Panics
    ///
    /// If no report was added.
    pub fn draw(&self, width: usize) -> String {
        let mut slowest = Vec::from_iter(&self.0);
        slowest.sort_by_key(|run| Reverse(run.elapsed));
        let mut worst = Vec::from_iter(self.0.iter().filter(|run| run.status != Status::Succeeded));
        worst.sort_by_key(|run| match run.status {
            Status::Stuck => 0,
            Status::Degraded => 2,
            _ => 1,
        });
        let percentile =
            |percent: usize| format_duration(slowest[slowest.len() * (100 - percent) / 100].elapsed);
        let paragraph = |text: String| wrapped(&text, width).join("\n") + "\n";
        let statuses = count_labels(self.0.iter().map(|run| run.status.as_str())).join(", ");
        let mut text = paragraph(format!("{}: {statuses}", counted(self.count(), "run")));
        text += &paragraph(format!(
            "median {}, p95 {}, longest {}",
            percentile(50),
            percentile(95),
            percentile(100)
        ));
        let digits = self.0.last().map_or(0, |run| run.line.to_string().len());
        for (title, runs, limit) in [("Worst", worst, WORST_SHOWN), ("Slowest", slowest, SLOWEST_SHOWN)] {
            if !runs.is_empty() {
                text += &format!("\n{STRONG}{title}{STRONG:#}\n");
            }
            for RunLine { line, status, elapsed, reason } in runs.into_iter().take(limit) {
                let elapsed = format_duration(*elapsed);
                let row =
                    clipped(&format!("  line {line:>digits$}  {status:<9} {elapsed:>8}  {reason}"), width);
                // The style is added last, since `clipped` would count its escape codes as columns.
                let style = StatusColor::of_run(*status).style();
                text += &(row.replacen(status.as_str(), &format!("{style}{status}{style:#}"), 1) + "\n");
            }
        }
        text
    }
}

/// What went wrong in the run or, if nothing did, its critical path.
fn reason(report: &Report) -> String {
    let degraded = report.steps.iter().find(|step| step.outcome == Outcome::Degraded);
    let (step, error) = match (&report.error, degraded) {
        (Some(error), _) => (error.step.as_ref(), error),
        (None, Some(step)) if let Some(error) = &step.error => {
            (error.step.as_ref().or(Some(&step.name)), error)
        }
        _ => return report.critical_path.join(" → "),
    };
    match step {
        Some(step) => format!("{step}: {}", error.message),
        None => error.message.clone(),
    }
}
