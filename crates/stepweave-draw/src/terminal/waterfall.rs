//! Draws one report as bars on a time line.

use std::time::Duration;

use anstyle::Style;
use stepweave::Report;
use unicode_width::UnicodeWidthStr;

use super::{FAINT, STRONG};
use crate::color::StatusColor;
use crate::limits::RowLimits;
use crate::rows::{Phase, Row, phases_in, rows};
use crate::text::{clipped, fitted, format_duration, printable, wrapped};
use crate::tree::Tree;

const TIME_COLUMNS: usize = 8;
const MAX_ERROR_LINES: usize = 4;

/// Draws a heading, a bar for each step, attempt and undo, and a legend, in lines of at most `width` columns.
pub fn waterfall(report: &Report, width: usize, limits: RowLimits) -> String {
    let rows = rows(&Tree::new(report), limits);
    let columns = Columns::new(&rows, width);
    let mut text = heading(report, width);
    for row in &rows {
        text += &draw_row(row, report.elapsed, &columns);
    }
    text + &legend(&rows, width)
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

fn draw_row(row: &Row, run_time: Duration, columns: &Columns) -> String {
    let style = row.color.style();
    let name_style = if row.is_minor { FAINT } else { Style::new() };
    let mark = if row.is_critical { '*' } else { ' ' };
    let name = fitted(&indented_name(row, columns.total), columns.name);
    let bar = bar(row, run_time, columns.bar);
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
    let status = report.status.as_str();
    let elapsed = format_duration(report.elapsed);
    let flow = clipped(&printable(&report.flow), width.saturating_sub(status.len() + elapsed.len() + 5));
    format!("{STRONG}{flow}{STRONG:#} {style}{status}{style:#} in {elapsed}\n")
}

fn legend(rows: &[Row], width: usize) -> String {
    let mut entries = Vec::new();
    if rows.iter().any(|row| row.is_critical) {
        entries.push("* critical path".to_owned());
    }
    entries.extend(phases_in(rows).map(|phase| format!("{} {}", cell(phase), phase.label())));
    // Non-breaking spaces keep each symbol on one line with its label.
    let entries = Vec::from_iter(entries.iter().map(|entry| entry.replace(' ', "\u{a0}")));
    let lines =
        wrapped(&entries.join("   "), width.saturating_sub(2)).into_iter().filter(|line| !line.is_empty());
    lines.map(|line| format!("  {FAINT}{}{FAINT:#}\n", line.replace('\u{a0}', " "))).collect()
}

fn cell(phase: Phase) -> char {
    match phase {
        Phase::Inside => '━',
        Phase::Paused => '·',
        Phase::Queued => '░',
        Phase::Unsuccessful => '▚',
        Phase::Ran => '█',
    }
}

/// However short a phase is, it gets a cell, unless a phase on top of it needs the same one.
fn bar(row: &Row, run_time: Duration, columns: usize) -> String {
    let column = |time: Duration| (time.div_duration_f64(run_time) * columns as f64).round() as usize;
    let mut cells = vec![' '; columns];
    for (phase, interval) in &row.phases {
        let start = column(interval.start).min(columns - 1);
        let end = column(interval.end).clamp(start + 1, columns);
        cells[start..end].fill(cell(*phase));
    }
    cells.into_iter().collect()
}

#[cfg(test)]
mod tests {
    use stepweave::{Flow, Loop, Needs, Step, StepError};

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

    #[tokio::test(start_paused = true)]
    async fn it_fits_any_width() {
        let report = failed_order().await;
        for width in crate::terminal::MIN_WIDTH..160 {
            assert!(plain(&report, width).lines().all(|line| line.width() <= width), "{width}");
        }
    }
}
