//! Draws a report as bars on a time line.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use anstyle::Style;
use stepweave::{Outcome, Report, Status, StepReport, UndoStatus};
use unicode_width::UnicodeWidthStr;

use crate::terminal::{
    BAD, DOUBTFUL, FAINT, GOOD, STRONG, UNDO, clipped, counted, fitted, printable, wrapped,
};

/// Of a fan-out, this many items are shown, and as many again of those that went wrong.
const ITEMS_SHOWN: usize = 6;
const TIME_COLUMNS: usize = 8;

struct Row {
    name: String,
    span: Option<(Duration, Duration)>,
    queued: Duration,
    style: Style,
    note: String,
    error: Option<String>,
    /// Rows are drawn in the order of the run: steps, undos, and then `on_failure` steps.
    stage: (u8, Duration),
}

pub fn draw(report: &Report, width: usize) -> String {
    let (steps, hidden) = worth_showing(report);
    let mut rows: Vec<_> = steps
        .iter()
        .map(|step| step_row(step))
        .chain(steps.iter().filter_map(|step| undo_row(step)))
        .collect();
    rows.sort_by_key(|row| row.stage);
    let names = rows.iter().map(|row| row.name.width()).max().unwrap_or(0).min(width * 3 / 10);
    let notes = rows.iter().map(|row| row.note.width()).max().unwrap_or(0).min(width / 4);
    let bars = width.saturating_sub(names + notes + TIME_COLUMNS + 6).clamp(1, 60);
    let style = match report.status {
        Status::Succeeded => GOOD,
        Status::Degraded => DOUBTFUL,
        _ => BAD,
    };
    let flow = clipped(&printable(&report.flow), width / 3);
    let mut picture =
        format!("{STRONG}{flow}{STRONG:#} {style}{}{style:#} in {}\n", report.status, time(report.elapsed));
    for row in &rows {
        let Row { style, .. } = row;
        let (bar, elapsed) =
            (bar(row, report.elapsed, bars), row.span.map(|(_, elapsed)| time(elapsed)).unwrap_or_default());
        let (name, note) = (fitted(&row.name, names), clipped(&row.note, notes));
        picture +=
            &format!("  {name} {style}{bar}{style:#} {elapsed:>TIME_COLUMNS$}  {style}{note}{style:#}\n");
        let lines =
            row.error.iter().flat_map(|error| wrapped(&printable(error), width.saturating_sub(names + 5)));
        for (lead, line) in ["└", " ", " ", " "].into_iter().zip(lines) {
            picture += &format!("  {:names$} {FAINT}{lead} {line}{FAINT:#}\n", "");
        }
    }
    if hidden > 0 {
        picture += &format!("  {FAINT}and {} not shown{FAINT:#}\n", counted(hidden, "row"));
    }
    picture
}

/// Also gives how many are left out.
fn worth_showing(report: &Report) -> (Vec<&StepReport>, usize) {
    let (mut shown, mut parents, mut troubled) = (Vec::new(), HashSet::new(), HashMap::new());
    for step in &report.steps {
        let (parent, last) = step.name.rsplit_once('/').unwrap_or(("", ""));
        let went_wrong = step.error.is_some() || step.undo_error.is_some();
        let is_wanted = last.parse::<usize>().ok().is_none_or(|index| {
            let count = troubled.entry(parent).or_insert(0);
            *count += usize::from(went_wrong);
            index < ITEMS_SHOWN || (went_wrong && *count <= ITEMS_SHOWN)
        });
        if is_wanted && (parent.is_empty() || step.on_failure || parents.contains(parent)) {
            parents.insert(&*step.name);
            shown.push(step);
        }
    }
    let hidden = report.steps.len() - shown.len();
    (shown, hidden)
}

fn step_row(step: &StepReport) -> Row {
    let style = match step.outcome {
        Outcome::Succeeded => GOOD,
        Outcome::Degraded => DOUBTFUL,
        Outcome::Failed => BAD,
        _ => FAINT,
    };
    let attempts = if step.attempts > 1 { format!(", {} attempts", step.attempts) } else { String::new() };
    Row {
        name: printable(&step.name),
        span: step
            .started
            .filter(|_| step.outcome != Outcome::Skipped)
            .map(|started| (started, step.elapsed)),
        queued: step.queued,
        style,
        note: format!("{}{attempts}", step.outcome.as_str().replace('_', " ")),
        // A flow or fan-out only repeats the error of a step inside it.
        error: step.error.as_ref().filter(|error| error.step.is_none()).map(|error| error.message.clone()),
        stage: (if step.on_failure { 2 } else { 0 }, Duration::ZERO),
    }
}

fn undo_row(step: &StepReport) -> Option<Row> {
    let status = step.undo?;
    Some(Row {
        name: format!("undo {}", printable(&step.name)),
        span: step.undo_started.zip(step.undo_elapsed),
        queued: Duration::ZERO,
        style: if status == UndoStatus::Done { UNDO } else { BAD },
        note: status.to_string(),
        error: step.undo_error.as_ref().map(|error| error.message.clone()),
        stage: (1, step.undo_started.unwrap_or(Duration::MAX)),
    })
}

fn bar(row: &Row, total: Duration, columns: usize) -> String {
    let Some((started, elapsed)) = row.span else { return " ".repeat(columns) };
    let column = |time: Duration| (time.div_duration_f64(total) * columns as f64).round() as usize;
    let start = column(started).min(columns - 1);
    let end = column(started.saturating_add(elapsed)).clamp(start + 1, columns);
    let working = (start + column(row.queued)).min(end);
    [(" ", start), ("░", working - start), ("█", end - working), (" ", columns - end)]
        .map(|(cell, count)| cell.repeat(count))
        .concat()
}

pub fn time(duration: Duration) -> String {
    match duration.as_secs_f64() {
        seconds if seconds >= 10.0 => format!("{seconds:.1} s"),
        seconds if seconds >= 0.01 => format!("{:.0} ms", seconds * 1000.0),
        seconds => format!("{:.1} ms", seconds * 1000.0),
    }
}

#[cfg(test)]
mod tests {
    use stepweave::{Flow, Step, StepError};

    use super::*;

    async fn after(millis: u64) -> Result<(), StepError> {
        tokio::time::sleep(Duration::from_millis(millis)).await;
        Ok(())
    }

    async fn failed_order() -> Report {
        let (mut flow, items) = Flow::builder::<Vec<u64>>("order");
        let prices = flow.for_each(items, |item| Step::new("price", item, async |_, _| after(100).await));
        let lock = flow.add(
            Step::new("锁定库存", prices, async |_, _| after(200).await)
                .undo(async |_, _, _| after(50).await),
        );
        let create = flow
            .step("create", lock, async |_, ()| after(100).await.and(Err::<(), _>("no\x1b[2J\nroom".into())));
        flow.step("notify", create, async |_, ()| after(1).await);
        flow.on_failure(Step::new("alert", (), async |_, ()| after(50).await));
        flow.build(()).unwrap().run(vec![0; 8]).await.report().clone()
    }

    fn plain(report: &Report, width: usize) -> String {
        anstream::adapter::strip_str(&draw(report, width)).to_string()
    }

    #[tokio::test(start_paused = true)]
    async fn steps_undos_and_alerts_are_drawn_in_time_order() {
        insta::assert_snapshot!(plain(&failed_order().await, 80));
    }

    #[tokio::test(start_paused = true)]
    async fn it_fits_any_width() {
        let report = failed_order().await;
        for width in 40..140 {
            assert!(plain(&report, width).lines().all(|line| line.width() <= width), "{width}");
        }
    }
}
