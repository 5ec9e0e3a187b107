//! The arguments of `runs`.

use clap::{Args, Subcommand};
use stepweave::RunId;
use stepweave_durable::RunStatus;
use stepweave_durable::unstable::host::RUN_STATUSES;

use super::DEFAULT_ADMIN;
use super::values::run_id;

#[derive(Args)]
#[command(after_help = "STEPWEAVE_ADMIN_TOKEN is sent as the bearer token.")]
pub struct RunsArgs {
    #[command(subcommand)]
    pub command: RunsCommand,
    /// The server's admin address, or its URL
    #[arg(long, global = true, value_name = "ADDR", env = "STEPWEAVE_ADMIN", hide_env_values = true, default_value = DEFAULT_ADMIN)]
    pub admin: String,
    /// Print a list or a run as JSON
    #[arg(long, global = true)]
    pub json: bool,
}

#[derive(Subcommand)]
pub enum RunsCommand {
    /// List stored runs, newest first
    List(ListArgs),
    /// Show where a run is, and its waterfall once it has ended
    Show {
        #[arg(value_parser = run_id)]
        id: RunId,
    },
    /// Cancel a run, and undo what it did
    Cancel {
        #[arg(value_parser = run_id)]
        id: RunId,
    },
    /// Send a signal to a run, which keeps it if it is not waiting for it yet
    Signal {
        #[arg(value_parser = run_id)]
        id: RunId,
        /// The name that the run waits for
        name: String,
        /// The signal's value: JSON, @FILE, or - for standard input
        #[arg(value_name = "JSON", allow_negative_numbers = true)]
        value: String,
    },
    /// Try again what a stuck run owes
    Retry {
        #[arg(value_parser = run_id)]
        id: RunId,
        /// Do not ask before sending a write again which may have been applied
        #[arg(long)]
        yes: bool,
    },
    /// Give up on a stuck run, once you have put right what it owes
    Discard {
        #[arg(value_parser = run_id)]
        id: RunId,
    },
}

#[derive(Args)]
pub struct ListArgs {
    /// Only runs of this flow
    #[arg(long, value_name = "NAME")]
    pub flow: Option<String>,
    /// Only runs with this status
    #[arg(long, value_parser = RUN_STATUSES.map(RunStatus::as_str))]
    pub status: Option<String>,
    /// How many, up to 1000
    #[arg(long, value_name = "N", default_value = "50", value_parser = clap::value_parser!(u16).range(1..=1000))]
    pub limit: u16,
    /// Go on from where an earlier list ended
    #[arg(long, value_name = "CURSOR")]
    pub after: Option<String>,
}
