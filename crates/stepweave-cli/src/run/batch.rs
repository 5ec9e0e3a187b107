//! `stepweave run --inputs`: a run for each line, in constant memory.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::{self, IsTerminal};
use std::path::Path;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{FutureExt, StreamExt, stream};
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;
use stepweave::MemoryBudget;
use stepweave_draw::text::counted;
use stepweave_durable::StoreError;
use stepweave_file::{InputError, Json};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinError;

use super::finished::{FinishedRun, RunError};
use super::input_lines::{InputLine, InputLines, LineError};
use super::report_file::ReportFile;
use super::runner::{NoResult, RESUME_HINT, Runner};
use crate::args::RunArgs;
use crate::exit::{CommandError, Exit};
use crate::{stderr, stdout};

/// Results are printed in the order of their lines. This many may wait for a slow run before them, so that memory stays
/// bounded.
const MAX_WAITING_RESULTS: usize = 1000;

/// No line is started while more than this fraction of the budget is in use. Results that wait for an earlier line keep
/// their outputs, and would otherwise leave that line none.
const START_DIVISOR: usize = 4;
const MEMORY_POLL_INTERVAL: Duration = Duration::from_millis(5);

/// Why a line has no run to report. Its status is printed as `invalid`.
#[derive(Debug, thiserror::Error)]
enum InvalidLine {
    #[error(transparent)]
    Text(#[from] LineError),
    #[error(transparent)]
    Input(#[from] InputError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Task(#[from] JoinError),
}

/// The JSON that is printed for one line.
#[derive(Serialize)]
struct OutputLine<'a> {
    line: usize,
    status: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    output: Option<Cow<'a, Json>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<RunError<'a>>,
}

pub async fn run(
    runner: &Runner,
    path: &Path,
    memory: &MemoryBudget,
    args: &RunArgs,
) -> Result<Exit, CommandError> {
    let source = InputLines::open(path)
        .map_err(|error| CommandError::refused(format!("cannot read {}: {error}", path.display())))?;
    let size = source.size;
    let mut reports = ReportFile::create(&runner.flow, args)?;
    let mut lines = source.spawn_reader(args.max_input_size);
    // Cancelling this token starts no more runs, but lets those in flight end normally.
    let no_more = runner.stopping.child_token();
    let concurrency = args.concurrency.get().min(Semaphore::MAX_PERMITS);
    let permits = Arc::new(Semaphore::new(concurrency));
    let admitted = stream::poll_fn(|cx| lines.poll_recv(cx)).then(async |line: InputLine| {
        let permit = Arc::clone(&permits).acquire_owned().await.expect("the semaphore is never closed");
        while memory.stats().used > memory.limit() / START_DIVISOR {
            tokio::time::sleep(MEMORY_POLL_INTERVAL).await;
        }
        (line, permit)
    });
    let runs = admitted.take_until(no_more.cancelled()).map(|(line, permit)| {
        let InputLine { number, end_offset, input } = line;
        spawn_run(runner, number, input, permit, args.report.is_some())
            .map(move |result| (number, end_offset, result))
    });
    let mut runs = pin!(runs.buffered(concurrency + MAX_WAITING_RESULTS));

    let bar = stderr::PROGRESS.get_or_init(|| progress_bar(size));
    let mut counts = BTreeMap::new();
    let mut exit = Exit::Done;
    let mut last_line = 0;
    let mut can_write = true;
    while let Some((number, end_offset, result)) = runs.next().await {
        let Some(result) = result.transpose() else { break };
        let output = output_line(number, &result);
        *counts.entry(output.status).or_insert(0) += 1;
        if let Some(error) = &output.error {
            exit = CommandError::failed(format!("line {number}: {}", error.full_message)).print();
        }
        if can_write {
            let printed = print(&output, bar);
            let saved = match (&mut reports, &result) {
                (Some(file), Ok(run)) if let Some(report) = run.report() => file.write(report),
                _ => Ok(()),
            };
            if let Err(error) = printed.and(saved) {
                exit = error.print();
                can_write = false;
                no_more.cancel();
            }
        }
        last_line = number;
        bar.set_position(end_offset);
        bar.set_message(summary(&counts));
    }
    bar.finish_and_clear();
    stderr::info(summary(&counts) + "\n");
    if no_more.is_cancelled() && args.store.is_some() {
        return Err(CommandError::failed(format!("stopped early, after line {last_line}; {RESUME_HINT}")));
    } else if no_more.is_cancelled() {
        return Err(CommandError::failed(format!("stopped early: nothing after line {last_line} was run")));
    }
    Ok(exit)
}

/// Starts a line's run on a task of its own, so that it goes on while a slow reader holds up the output. The result is
/// `None` if the run was suspended.
fn spawn_run(
    runner: &Runner,
    number: usize,
    input: Result<Json, LineError>,
    permit: OwnedSemaphorePermit,
    keeps_report: bool,
) -> impl Future<Output = Result<Option<FinishedRun>, InvalidLine>> + use<> {
    let spawn = || -> Result<_, InvalidLine> {
        let run = runner.start(input?, Some(number))?;
        Ok(tokio::spawn(run.map(move |ended| {
            drop(permit);
            ended.map(|run| run.summarized(keeps_report))
        })))
    };
    let task = spawn();
    async move {
        match task?.await? {
            Ok(run) => Ok(Some(run)),
            Err(NoResult::Suspended) => Ok(None),
            Err(NoResult::Store(error)) => Err(error.into()),
        }
    }
}

fn output_line(line: usize, result: &Result<FinishedRun, InvalidLine>) -> OutputLine<'_> {
    let (status, result) = match result {
        Ok(run) => (run.status(), run.result()),
        Err(error) => ("invalid", Err(RunError::without_step(error.to_string()))),
    };
    match result {
        Ok(output) => OutputLine { line, status, output: Some(output), error: None },
        Err(error) => OutputLine { line, status, output: None, error: Some(error) },
    }
}

fn print(output: &OutputLine<'_>, bar: &ProgressBar) -> Result<(), CommandError> {
    if io::stdout().is_terminal() {
        bar.suspend(|| stdout::json_line(output))
    } else {
        stdout::json_line(output)
    }
}

/// The bar is drawn only if standard error is a terminal.
fn progress_bar(size: Option<u64>) -> ProgressBar {
    let (bar, template) = match size {
        Some(size) => (ProgressBar::new(size), "{bar:30} {percent:>3}%, {eta} left  {wide_msg}"),
        None => (ProgressBar::new_spinner(), "{spinner} {elapsed}  {wide_msg}"),
    };
    let bar = bar.with_style(ProgressStyle::with_template(template).expect("both templates are valid"));
    bar.enable_steady_tick(std::time::Duration::from_millis(200));
    bar
}

fn summary(counts: &BTreeMap<&str, usize>) -> String {
    let mut parts: Vec<_> = counts.iter().collect();
    parts.sort_by_key(|&(&status, _)| status != "succeeded");
    let parts: Vec<_> = parts.iter().map(|(status, count)| format!("{count} {status}")).collect();
    let separator = if parts.is_empty() { "" } else { ": " };
    format!("{}{separator}{}", counted(counts.values().sum(), "line"), parts.join(", "))
}
