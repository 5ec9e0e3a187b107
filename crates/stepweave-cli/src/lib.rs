//! The code of the `stepweave` command. It is not for other crates.
//!
//! It is a library because Cargo builds one beside its dependencies, and a program only after them.

// Layers, from the bottom up. A module imports only modules that are listed before it.
//
// - `args`, `env`, `resources`, `terminal`: the command's settings and surroundings
// - `times`, then `progress`: text for people
// - `log_line`, then `stderr`: messages
// - `exit`: how a command ends
// - `admin_client`, `stdout`, `paths`, `input` and `telemetry`, then `json_output` and `signals`: I/O that can end a command
// - `check`, `run`, `runs`, `schedules`, `serve`, `show`, `store` and `test`, then `demo`: the subcommands
mod admin_client;
mod args;
mod check;
mod demo;
mod env;
mod exit;
mod input;
mod json_output;
mod log_line;
mod paths;
mod progress;
mod resources;
mod run;
mod runs;
mod schedules;
mod serve;
mod show;
mod signals;
mod stderr;
mod stdout;
mod store;
mod telemetry;
mod terminal;
mod test;
mod times;

use std::process::ExitCode;
use std::time::Duration;

use clap::{CommandFactory, Parser};
use tokio::runtime::Builder;
use tracing::Level;
use tracing_subscriber::filter::Targets;

use crate::args::{Cli, Command, LogFormat};
use crate::exit::{CommandError, Exit};
use crate::telemetry::TraceExport;

/// Does what the process's arguments ask for.
pub fn main() -> ExitCode {
    let Cli { command, log_format } = Cli::parse();
    if log_format == LogFormat::Json {
        stderr::use_json();
    }
    let (logged, export) = telemetry_for(&command);
    telemetry::start(logged, export);
    let exit = dispatch(command).unwrap_or_else(CommandError::print);
    telemetry::finish(None);
    exit.into()
}

/// The events that a command logs by default, and whether it may export traces.
fn telemetry_for(command: &Command) -> (Targets, TraceExport) {
    let at = |level| Targets::new().with_default(level);
    // `run` and `demo` print why a run failed, so they do not log it too. The waterfall already shows everything that
    // the warnings would say.
    let logged = match command {
        Command::Run(args) if run::draws_waterfall(args) => {
            at(Level::ERROR).with_target("stepweave::run", None)
        }
        Command::Run(_) => at(Level::WARN).with_target("stepweave::run", None),
        Command::Demo(_) => {
            at(Level::ERROR).with_target("stepweave::server", Level::INFO).with_target("stepweave::run", None)
        }
        Command::Serve(_) => at(Level::WARN).with_target("stepweave::server", Level::INFO),
        _ => return (Targets::new(), TraceExport::Never),
    };
    (logged, TraceExport::IfConfigured)
}

fn dispatch(command: Command) -> Result<Exit, CommandError> {
    match command {
        Command::Demo(args) => block_on(Builder::new_multi_thread(), demo::demo(args)),
        Command::Run(args) => block_on(Builder::new_multi_thread(), run::run(args)),
        Command::Serve(args) => block_on(runtime_for_serving(), serve::serve(args)),
        Command::Runs(args) => block_on(Builder::new_multi_thread(), runs::runs(args)),
        Command::Schedules(args) => block_on(Builder::new_current_thread(), schedules::schedules(args)),
        Command::Store(command) => block_on(Builder::new_current_thread(), store::store(command)),
        Command::Show(args) => show::show(&args),
        Command::Check(args) => check::check(&args),
        Command::Graph(args) => check::graph(&args),
        Command::Test(args) => test::test(&args),
        Command::Schema => {
            stdout::styled(format_args!("{:#}\n", stepweave_file::unstable::tooling::schema()))
                .map(|()| Exit::Done)
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "stepweave", &mut script);
            stdout::styled(String::from_utf8_lossy(&script)).map(|()| Exit::Done)
        }
    }
}

/// On one core there is no other thread to share work with, and the single-threaded scheduler serves a quarter more
/// requests.
fn runtime_for_serving() -> Builder {
    let has_one_core = std::thread::available_parallelism().is_ok_and(|cores| cores.get() == 1);
    let has_thread_setting = std::env::var_os("TOKIO_WORKER_THREADS").is_some();
    let mut runtime = if has_one_core && !has_thread_setting {
        Builder::new_current_thread()
    } else {
        Builder::new_multi_thread()
    };
    // Idle blocking threads get work in turn, and the flow files are polled on one every 250 ms. With Tokio's 10 s,
    // the polls alone would keep up to 40 threads of a past burst alive.
    runtime.thread_keep_alive(Duration::from_millis(400));
    runtime
}

fn block_on(
    mut runtime: Builder,
    command: impl Future<Output = Result<Exit, CommandError>>,
) -> Result<Exit, CommandError> {
    let runtime = runtime
        .enable_all()
        .build()
        .map_err(|error| CommandError::refused(format!("cannot start: {error}")))?;
    let exit = runtime.block_on(command);
    runtime.block_on(stepweave_file::unstable::tooling::finish_cancellations());
    // A name lookup that has timed out still holds its thread, and must not hold up the exit.
    runtime.shutdown_background();
    exit
}
