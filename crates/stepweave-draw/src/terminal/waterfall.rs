//! Draws one report as bars on a time line.

use std::ops::Range;

use anstyle::Style;
use stepweave::{Report, Status};
use unicode_width::UnicodeWidthStr;

use super::{FAINT, STRONG};
use crate::axis::Axis;
use crate::color::StatusColor;
use crate::limits::RowLimits;
use crate::rows::{Phase, Row, phases_in, rows};
use crate::text::{clipped, fitted, format_duration, printable, time_phrase, wrapped};
use crate::tree::Tree;

const TIME_COLUMNS: usize = 8;
const MAX_ERROR_LINES: usize = 4;
const SHORTENED: char = '≈';

/// Draws a heading, a bar for each try, step, attempt and undo, and a legend, in lines of at most `width` columns. The report
/// may be that of a run so far.
pub fn waterfall(report: &Report, width: usize, limits: RowLimits) -> String {
    let tree = Tree::new(report);
    let (rows, axis) = (rows(&tree, limits), Axis::new(&tree));
    let columns = Columns::new(&rows, width);
    let mut text = heading(report, width);
    if !axis.is_to_scale() {
        text += &ruler(&axis, &columns);
    }
    for row in &rows {
        text += &draw_row(row, &axis, &columns);
    }
    text + &legend(&rows, &axis, width)
}

/// The widths of a row's parts, in terminal columns.
struct Columns {
    total: usize,
    name: usize,
    bar: usize,
    note: usize,
}

impl Columns {
    fn new(rows: &[Row], total: usize) -> Self {
        let widest_name = rows.iter().map(|row| indented_name(row, total).width()).max().unwrap_or(0);
        let widest_note = rows.iter().map(|row| note(row).width()).max().unwrap_or(0);
        let name = widest_name.min(total * 3 / 10);
        let note = if total < 50 { 0 } else { widest_note.min(total * 3 / 11) };
        let bar = total.saturating_sub(name + note + TIME_COLUMNS + 6).clamp(1, 80);
        Self { total, name, bar, note }
    }
}

fn indented_name(row: &Row, width: usize) -> String {
    "  ".repeat(row.depth.min(width / 16)) + &row.name
}

/// The row's outcome and remarks, as in `failed, 3 attempts`.
fn note(row: &Row) -> String {
    let mut note = row.outcome.clone();
    for remark in &row.remarks {
        note += &format!(", {remark}");
    }
    note
}

fn draw_row(row: &Row, axis: &Axis, columns: &Columns) -> String {
    let style = row.color.style();
    let name_style = if row.is_minor { FAINT } else { Style::new() };
    let mark = if row.is_critical { '*' } else { ' ' };
    let name = fitted(&indented_name(row, columns.total), columns.name);
    let bar = bar(row, axis, columns.bar);
    let elapsed = match &row.interval {
        Some(interval) => clipped(&format_duration(interval.end - interval.start), TIME_COLUMNS),
        None => String::new(),
    };
    let mut text =
        format!("{mark} {name_style}{name}{name_style:#} {style}{bar}{style:#} {elapsed:>TIME_COLUMNS$}");
    // What does not fit beside the bar goes below it. A plain success is not worth a second line.
    let (beside, below) = match note(row) {
        note if note.width() <= columns.note => (note, String::new()),
        _ if row.outcome.width() <= columns.note => (row.outcome.clone(), row.remarks.join(", ")),
        note if note == "succeeded" => (String::new(), String::new()),
        note => (String::new(), note),
    };
    if !beside.is_empty() {
        text += &format!("  {style}{beside}{style:#}");
    }
    text += "\n";
    text += &lines_below(&below, columns);
    for error in &row.errors {
        text += &lines_below(error, columns);
    }
    text
}

/// Wraps a message into a few lines that hang under a row's bar.
fn lines_below(message: &str, columns: &Columns) -> String {
    if message.is_empty() {
        return String::new();
    }
    let indent = " ".repeat(columns.name);
    let width = columns.total.saturating_sub(columns.name + 5).max(1);
    let mut lines = wrapped(&clipped(message, 2 * MAX_ERROR_LINES * width), width);
    if lines.len() > MAX_ERROR_LINES {
        let rest = lines.split_off(MAX_ERROR_LINES - 1).join(" ");
        lines.push(rest);
    }
    let mut text = String::new();
    for (index, line) in lines.iter().enumerate() {
        let corner = if index == 0 { '└' } else { ' ' };
        text += &format!("  {indent} {FAINT}{corner} {}{FAINT:#}\n", clipped(line, width));
    }
    text
}

fn heading(report: &Report, width: usize) -> String {
    let style = StatusColor::of_run(report.status).style();
    // A report so far does not tell a run that works from one that is queued or waits.
    let status = if report.status == Status::Running { "unfinished," } else { report.status.as_str() };
    let time = clipped(&time_phrase(report), width.saturating_sub(status.len() + 4));
    let flow = clipped(&printable(&report.flow), width.saturating_sub(status.len() + time.width() + 2));
    format!("{STRONG}{flow}{STRONG:#} {style}{status}{style:#} {time}\n")
}

/// A line that marks the shortened parts of the axis, and gives each part's length where that fits.
fn ruler(axis: &Axis, columns: &Columns) -> String {
    let mut line = String::new();
    for part in &axis.parts {
        let width = column(part.span.end, columns.bar) - column(part.span.start, columns.bar);
        let label = format_duration(part.length()).replace(' ', "\u{a0}");
        let label = match width.saturating_sub(label.width()) {
            4.. => format!("\u{a0}{label}\u{a0}"),
            2.. => label,
            _ => String::new(),
        };
        let fill = if part.is_shortened { SHORTENED } else { ' ' };
        line += &format!("{label:^width$}").replace(' ', &fill.to_string()).replace('\u{a0}', " ");
    }
    format!("  {:1$} {FAINT}{2}{FAINT:#}\n", "", columns.name, line.trim_end())
}

fn legend(rows: &[Row], axis: &Axis, width: usize) -> String {
    let mut entries = Vec::new();
    if rows.iter().any(|row| row.is_critical) {
        entries.push("* critical path".to_owned());
    }
    entries.extend(phases_in(rows).map(|phase| format!("{} {}", cell(phase), phase.label())));
    if !axis.is_to_scale() {
        entries.push(format!("{SHORTENED} time shortened"));
    }
    // Non-breaking spaces keep each symbol on one line with its label.
    let entries = Vec::from_iter(entries.iter().map(|entry| entry.replace(' ', "\u{a0}")));
    let lines =
        wrapped(&entries.join("   "), width.saturating_sub(2)).into_iter().filter(|line| !line.is_empty());
    lines.map(|line| format!("  {FAINT}{}{FAINT:#}\n", line.replace('\u{a0}', " "))).collect()
}

fn cell(phase: Phase) -> char {
    match phase {
        Phase::Inside => '━',
        Phase::Waiting => '╌',
        Phase::Paused => '·',
        Phase::Queued => '░',
        Phase::Unsuccessful => '▚',
        Phase::InFlight => '▒',
        Phase::Ran => '█',
    }
}

fn column(position: f64, columns: usize) -> usize {
    (position * columns as f64).round() as usize
}

/// However short a phase is, it gets a cell, unless a phase on top of it needs the same one.
fn bar(row: &Row, axis: &Axis, columns: usize) -> String {
    let mut cells = vec![' '; columns];
    for (phase, Range { start, end }) in &row.phases {
        let start = column(axis.position(*start), columns).min(columns - 1);
        let end = column(axis.position(*end), columns).clamp(start + 1, columns);
        cells[start..end].fill(cell(*phase));
    }
    cells.into_iter().collect()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use stepweave::{Flow, Loop, Needs, Step, StepError};

    use super::*;
    use crate::terminal::samples;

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
        flow.build(()).unwrap().run(vec![0; 30]).await.report().clone()
    }

    fn plain(report: &Report, width: usize) -> String {
        anstream::adapter::strip_str(&waterfall(report, width, RowLimits::TERMINAL)).to_string()
    }

    #[tokio::test(start_paused = true)]
    async fn steps_undos_and_alerts_are_drawn_in_time_order() {
        insta::assert_snapshot!(plain(&failed_order().await, 80));
    }

    #[tokio::test(start_paused = true)]
    async fn a_loop_counts_its_rounds_and_a_return_shows_what_it_cut_short() {
        let (mut flow, _) = Flow::builder::<()>("sync");
        let pages = flow.add(Loop::until(|&number| number == 4).keep_last(|round| {
            Step::new("pages", round, async |_, round| after(100).await.map(|()| round.number))
        }));
        let slow = flow.step("slow", (), async |_, ()| after(9000).await);
        flow.step("later", slow, async |_, ()| after(1).await);
        flow.add(Step::returning("done", pages.map(drop)));
        insta::assert_snapshot!(plain(flow.build(()).unwrap().run(()).await.report(), 100));
    }

    #[test]
    fn a_run_so_far_shows_its_wait_shortened_and_what_is_in_flight() {
        insta::assert_snapshot!(plain(&samples::so_far(), 100));
    }

    #[test]
    fn each_try_of_a_retried_run_is_readable() {
        insta::assert_snapshot!(plain(&samples::retried(), 100));
    }

    #[tokio::test(start_paused = true)]
    async fn it_fits_any_width() {
        for report in [failed_order().await, samples::so_far(), samples::retried()] {
            for width in crate::terminal::MIN_WIDTH..160 {
                assert!(plain(&report, width).lines().all(|line| line.width() <= width), "{width}");
            }
        }
    }
}
