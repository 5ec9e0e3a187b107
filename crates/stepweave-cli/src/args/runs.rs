//! The arguments of `runs` and `schedules`.

use std::time::Duration;

use clap::builder::NonEmptyStringValueParser;
use clap::{ArgGroup, Args, Subcommand};
use serde::Serialize;
use stepweave_durable::RunStatus;
use stepweave_durable::unstable::host::RUN_STATUSES;

use super::DEFAULT_ADMIN;
use super::values::{id_digits, point_in_time, time};

#[derive(Args)]
#[command(
    after_help = "An ID is a run's id, or its first digits. STEPWEAVE_ADMIN_TOKEN is sent as the bearer token.\n\n\
    Exit codes: 0 done; 1 the server failed or did not answer; 2 refused, and nothing changed; 3 not confirmed, and \
    nothing changed; 4 done to only some of the runs; 5 done, but with --wait a run is stuck or has not ended."
)]
pub struct RunsArgs {
    #[command(subcommand)]
    pub command: RunsCommand,
    #[command(flatten)]
    pub server: AdminArgs,
}

#[derive(Args)]
pub struct AdminArgs {
    /// The server's admin address, or its URL
    #[arg(long, global = true, value_name = "ADDR", env = "STEPWEAVE_ADMIN", hide_env_values = true, default_value = DEFAULT_ADMIN)]
    #[arg(display_order = 90)]
    pub admin: String,
    /// Print the result as JSON
    #[arg(long, global = true, display_order = 91)]
    pub json: bool,
}

#[derive(Subcommand)]
pub enum RunsCommand {
    /// Find stored runs, newest first
    List(ListArgs),
    /// Show where a run is, its waterfall, what was done to it, and what can be done next
    Show {
        /// The run's id, or its first digits
        #[arg(value_parser = id_digits)]
        id: String,
    },
    /// Cancel a run and undo what it did, or do that to all that match filters
    Cancel(TargetArgs),
    /// Send a signal to a run, which keeps it if it is not waiting for it yet
    Signal(SignalArgs),
    /// Try again what a stuck run owes, or do that for all that match filters
    Retry(RetryArgs),
    /// Say whether a stuck run's write of unknown outcome was applied. The run then goes on or is undone
    Resolve(ResolveArgs),
    /// Give up on a stuck run once you have put right what it owes, or on all that match filters
    Discard(TargetArgs),
}

#[derive(Args)]
pub struct ListArgs {
    /// How many, up to 1000
    #[arg(long, value_name = "N", default_value = "50", value_parser = clap::value_parser!(u16).range(1..=1000))]
    pub limit: u16,
    /// Go on from where an earlier list ended
    #[arg(long, value_name = "CURSOR")]
    pub after: Option<String>,
    #[command(flatten)]
    pub filter: FilterArgs,
}

// Serialized, these are the parameters of the admin API.
#[derive(Args, Serialize, Default, PartialEq)]
pub struct FilterArgs {
    /// Only runs of this flow
    #[arg(long, value_name = "NAME", help_heading = "Filters")]
    pub flow: Option<String>,
    /// Only runs with this status
    #[arg(long, value_parser = RUN_STATUSES.map(RunStatus::as_str), help_heading = "Filters")]
    pub status: Option<String>,
    /// Only runs with this key, such as an order's number
    #[arg(long, value_name = "K", value_parser = NonEmptyStringValueParser::new(), help_heading = "Filters")]
    pub key: Option<String>,
    /// Only runs whose request had this x-request-id
    #[arg(long, value_name = "ID", value_parser = NonEmptyStringValueParser::new(), help_heading = "Filters")]
    pub request_id: Option<String>,
    /// Only runs whose id begins with these digits
    #[arg(long = "id", value_name = "DIGITS", value_parser = id_digits, help_heading = "Filters")]
    #[serde(rename = "id")]
    pub id_prefix: Option<String>,
    /// Only runs that have this as their key, their request id or the start of their id
    #[arg(long, value_name = "TEXT", value_parser = NonEmptyStringValueParser::new(), help_heading = "Filters")]
    #[serde(rename = "q")]
    pub search: Option<String>,
    /// Only runs submitted at this time or later: 2026-03-01T09:30:00Z, a date in UTC, or an age such as 2h
    #[arg(long, value_name = "TIME", value_parser = point_in_time, help_heading = "Filters")]
    pub since: Option<String>,
    /// Only runs submitted before this time
    #[arg(long, value_name = "TIME", value_parser = point_in_time, help_heading = "Filters")]
    pub until: Option<String>,
    /// Only waiting runs that are to wake by this time. With 1m, those that are a minute late
    #[arg(long, value_name = "TIME", value_parser = point_in_time, help_heading = "Filters")]
    pub due_by: Option<String>,
}

#[derive(Args)]
pub struct TargetArgs {
    /// The run's id, or its first digits
    #[arg(value_parser = id_digits, conflicts_with_all = ["FilterArgs", "all"])]
    pub id: Option<String>,
    /// Every run that this applies to, with no filter
    #[arg(long, conflicts_with = "FilterArgs")]
    pub all: bool,
    #[command(flatten)]
    pub options: ActionArgs,
    #[command(flatten)]
    pub filter: FilterArgs,
}

#[derive(Args)]
pub struct RetryArgs {
    /// With filters, include the runs that would send a write again which may have been applied
    #[arg(long, conflicts_with = "id")]
    pub resend: bool,
    #[command(flatten)]
    pub target: TargetArgs,
}

#[derive(Args)]
pub struct SignalArgs {
    /// The run's id, or its first digits
    #[arg(value_parser = id_digits)]
    pub id: String,
    /// The name that the run waits for
    pub name: String,
    /// The signal's value: JSON, @FILE, or - for standard input
    #[arg(value_name = "JSON", allow_negative_numbers = true)]
    pub value: String,
    #[command(flatten)]
    pub options: ActionArgs,
}

#[derive(Args)]
#[command(group = ArgGroup::new("outcome").required(true))]
pub struct ResolveArgs {
    /// The run's id, or its first digits
    #[arg(value_parser = id_digits)]
    pub id: String,
    /// The step, as `runs show` names it
    pub step: String,
    /// The backend has the write. Give the step's value, as its reply would have: JSON, @FILE, or - for standard input
    #[arg(long, value_name = "JSON", group = "outcome", allow_negative_numbers = true)]
    pub applied: Option<String>,
    /// The backend does not have the write, and will not get it
    #[arg(long, group = "outcome")]
    pub not_applied: bool,
    #[command(flatten)]
    pub options: ActionArgs,
}

#[derive(Args)]
pub struct ActionArgs {
    /// Do not ask. With this, or with no terminal, a retry by ID sends a write again even if it may have been applied
    #[arg(long, short)]
    pub yes: bool,
    /// Say what would be done, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Wait this long for the runs to end, and exit with 5 if one has not, or is stuck. 0s does not wait at all
    #[arg(long, value_name = "TIME", value_parser = time)]
    pub wait: Option<Duration>,
}
