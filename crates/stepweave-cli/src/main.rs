//! The `stepweave` command.

mod args;
mod batch;
mod check;
mod demo;
mod exit;
mod paths;
mod run;
mod signals;
mod terminal;
mod test;
mod waterfall;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use crate::args::{Cli, Command};
use crate::exit::{Exit, Stop};

fn main() -> ExitCode {
    dispatch(Cli::parse().command).unwrap_or_else(Stop::announce).into()
}

fn dispatch(command: Command) -> Result<Exit, Stop> {
    match command {
        Command::Demo(args) => on_runtime(demo::demo(args)),
        Command::Run(args) => on_runtime(run::run(args)),
        Command::Check(args) => check::check(&args),
        Command::Graph(args) => check::graph(&args),
        Command::Test(args) => test::test(&args),
        Command::Schema => {
            terminal::out(format_args!("{:#}\n", stepweave_file::__private::schema())).map(|()| Exit::Done)
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "stepweave", &mut script);
            terminal::out(String::from_utf8_lossy(&script)).map(|()| Exit::Done)
        }
    }
}

fn on_runtime(command: impl Future<Output = Result<Exit, Stop>>) -> Result<Exit, Stop> {
    let runtime =
        tokio::runtime::Runtime::new().map_err(|error| Stop::refusal(format!("cannot start: {error}")))?;
    let exit = runtime.block_on(command);
    // A name lookup that has timed out still holds its thread, and must not hold up the exit.
    runtime.shutdown_background();
    exit
}
