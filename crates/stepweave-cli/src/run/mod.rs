//! `stepweave run`: runs a flow file once, or once for each line of a file.

mod batch;
mod finished;
mod input_lines;
mod live_progress;
mod report_file;
mod runner;
mod waits;

use std::io::{self, IsTerminal};
use std::path::Path;

use axum::http::{HeaderMap, HeaderName, HeaderValue};
use stepweave_draw::RowLimits;
use stepweave_draw::terminal::waterfall;
use stepweave_file::unstable::serving::{Descriptor, schedule_of};
use stepweave_file::{FlowFile, Json, Loader, RequestHeaders};

use self::finished::FinishedRun;
use self::report_file::ReportFile;
use self::runner::{NoResult, RESUME_HINT, Runner};
use crate::args::RunArgs;
use crate::exit::{CommandError, Exit};
use crate::input::{InputText, SizeLimit, read_bytes};
use crate::{env, resources, stderr, stdout, telemetry, terminal};

/// Whether standard error shows the run's progress, and then its waterfall.
pub fn draws_waterfall(args: &RunArgs) -> bool {
    args.inputs.is_none() && io::stderr().is_terminal() && !stderr::is_json()
}

pub async fn run(args: RunArgs) -> Result<Exit, CommandError> {
    resources::raise_open_files_limit();
    let memory = args.memory.budget();
    tracing::debug!(target: "stepweave::memory", limit = %bytesize::ByteSize(memory.limit() as u64), "the budget for memory is set");
    tokio::spawn(resources::return_memory_under_pressure(memory.clone()));
    if args.inputs.is_some() {
        Descriptor::warn_if_fewer_than(args.concurrency.get(), "--concurrency");
    }
    // The recorder is installed first, so that pools and breakers have series from the moment that they are loaded.
    if let Some(address) = &args.metrics {
        telemetry::metrics::serve(address, &memory).await?;
    }
    let mut loader = Loader::new().limits(args.limits.limits()).memory(&memory);
    let flow = loader.load(&args.file)?;
    let headers = flow.authenticate(request_headers(&args.headers)?).await.map_err(CommandError::refused)?;
    let headers = flow.with_body(headers, &read_body(&args)?).map_err(CommandError::refused)?;
    // Signals are caught only once the input has been read, so that Ctrl-C ends a wait for it.
    let (origin, input) = read_input(&flow, &args)?;
    let runner = Runner::new(flow, &loader, headers, &args).await?;
    let exit = match &args.inputs {
        Some(inputs) => batch::run(&runner, inputs, &memory, &args).await,
        None => run_once(&runner, &origin, input, &args).await,
    };
    runner.close().await;
    exit
}

async fn run_once(runner: &Runner, origin: &str, input: Json, args: &RunArgs) -> Result<Exit, CommandError> {
    let running =
        runner.start(input, None).map_err(|error| CommandError::refused(format!("{origin}: {error}")))?;
    let mut reports = ReportFile::create(&runner.flow, args)?;
    let run = running.await.map_err(|reason| match reason {
        NoResult::Store(error) => CommandError::refused(error),
        NoResult::Suspended => {
            CommandError::failed(format!("the run was stopped where it was; {RESUME_HINT}"))
        }
    })?;
    if let FinishedRun::Stored { run, had_already_ended } = &run {
        let in_doubt = run.in_doubt().join(", ");
        if !in_doubt.is_empty() {
            stderr::info(format!(
                "Check at the backend whether {in_doubt} went through. If not, add --resend to send it again.\n"
            ));
        } else if *had_already_ended {
            stderr::info(
                "The run with this key had ended already, and this is its result. A new run needs another key.\n",
            );
        }
    }
    if let Some(report) = run.report().filter(|_| draws_waterfall(args)) {
        stderr::info(waterfall(report, terminal::width(), RowLimits::TERMINAL));
    }
    let saved = match (&mut reports, run.report()) {
        (Some(file), Some(report)) => file.write(report),
        _ => Ok(()),
    };
    let printed = match run.result() {
        Ok(output) if io::stdout().is_terminal() => stdout::raw(format_args!("{output:#}\n")),
        Ok(output) => stdout::json_line(&*output),
        Err(error) => {
            let error = CommandError::failed(error.full_message);
            Err(match run.report() {
                Some(report) => error.with_run(report),
                None => error,
            })
        }
    };
    let mut exit = Exit::Done;
    for result in [printed, saved] {
        if let Err(error) = result {
            exit = exit.max(error.print());
        }
    }
    Ok(exit)
}

/// Returns what messages call the input's origin, and the input itself. The default is the schedule's input.
fn read_input(flow: &FlowFile, args: &RunArgs) -> Result<(String, Json), CommandError> {
    let limit = SizeLimit { bytes: args.max_input_size, name: "input-size" };
    let Some(argument) = &args.input else {
        let scheduled = schedule_of(flow).map(|schedule| schedule.input.clone());
        return Ok((args.file.display().to_string(), scheduled.unwrap_or_default()));
    };
    let InputText { origin, text } = InputText::from_argument("--input", argument, limit)?;
    let input = text.parse().map_err(|error| {
        let help = if text.len() < 4096 && Path::new(&text).is_file() {
            "; to read that file, put @ before it"
        } else {
            ""
        };
        CommandError::refused(format!("{origin} is not JSON: {error}{help}"))
    })?;
    Ok((origin, input))
}

fn read_body(args: &RunArgs) -> Result<Vec<u8>, CommandError> {
    let argument = args.body.as_deref().unwrap_or_default();
    match argument.strip_prefix('@') {
        Some(path) => {
            read_bytes(Path::new(path), SizeLimit { bytes: args.max_input_size, name: "input-size" })
        }
        None => Ok(argument.into()),
    }
}

fn parse_header(line: &str) -> Option<(HeaderName, HeaderValue)> {
    let (name, value) = line.split_once(':')?;
    Some((HeaderName::try_from(name.trim()).ok()?, HeaderValue::from_bytes(value.trim().as_bytes()).ok()?))
}

/// Parses each `--header`. An error does not repeat the header, which may be a secret.
fn request_headers(lines: &[String]) -> Result<RequestHeaders, CommandError> {
    let mut headers = HeaderMap::new();
    for (number, line) in (1..).zip(lines) {
        let Some((name, value)) = parse_header(line) else {
            return Err(CommandError::refused(format!(
                "--header number {number} is not `Name: value` on one line"
            )));
        };
        headers.append(name, value);
    }
    if let Some(inherited) = env::setting("TRACEPARENT").and_then(|text| text.parse().ok()) {
        headers.entry("traceparent").or_insert(inherited);
    }
    Ok(headers.into())
}
