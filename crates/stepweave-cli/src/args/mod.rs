//! The command line. The doc comments in this module are the text of `--help`.

mod runs;
mod server;
mod store;
mod values;

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum};
use stepweave::MemoryBudget;
use stepweave_file::Limits;

pub use self::runs::*;
pub use self::server::{DEFAULT_ADMIN, DEFAULT_LISTEN, ServeArgs};
pub use self::store::{BackupArgs, StoreCommand};
use self::values::{address, bytes, time};

#[derive(Parser)]
#[command(name = "stepweave", version, about = "Runs the steps behind a request, from a flow file")]
#[command(
    after_help = "Exit codes: 0 succeeded or degraded; 1 a run or test failed; 2 bad usage, file or input."
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// How standard error is written. RUST_LOG says how much is logged
    #[arg(long, global = true, value_name = "FORMAT", env = "STEPWEAVE_LOG_FORMAT", default_value = "text")]
    #[arg(ignore_case = true, display_order = 100)]
    pub log_format: LogFormat,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Subcommand)]
pub enum Command {
    /// Start a small shop on loopback, and run the example flows against it
    Demo(DemoArgs),
    /// Run a flow file, and print its output as JSON
    Run(RunArgs),
    /// Serve a folder of flow files over HTTP, with a dashboard
    Serve(ServeArgs),
    /// Find a server's stored runs, see where they are, and put them right
    Runs(RunsArgs),
    /// List a server's schedules, with their last and next ticks
    Schedules(AdminArgs),
    /// Back up a SQLite store, or check it for damage
    #[command(subcommand)]
    Store(StoreCommand),
    /// Draw a saved report, in the terminal or as an HTML page
    Show(ShowArgs),
    /// Find errors and risks in flow files, without running them
    Check(CheckArgs),
    /// Run the tests beside flow files, with mocked calls on a virtual clock
    Test(TestArgs),
    /// Print a flow as a Mermaid graph
    Graph(GraphArgs),
    /// Print the JSON Schema of flow files, for editors
    Schema,
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
pub struct DemoArgs {
    /// Leave the shop up afterwards, with a server, its dashboard and some traffic
    #[arg(long)]
    pub serve: bool,
    /// With --serve, where flows are served [default: 127.0.0.1:8080, or any port if that is taken]
    #[arg(long, value_name = "ADDR", requires = "serve", value_parser = address)]
    pub listen: Option<String>,
    /// With --serve, where the dashboard is [default: 127.0.0.1:9090, or any port if that is taken]
    #[arg(long, value_name = "ADDR", requires = "serve", value_parser = address)]
    pub admin: Option<String>,
    /// Start only the shop, to run flows against, and print its URL
    #[arg(long, conflicts_with = "serve")]
    pub shop: bool,
}

#[derive(Args)]
pub struct RunArgs {
    /// The flow file
    pub file: PathBuf,
    /// The input: JSON, @FILE, or - for standard input
    #[arg(long, value_name = "JSON|@FILE|-")]
    pub input: Option<String>,
    /// Run once for each line of this file (- for standard input), and print one result a line
    #[arg(long, value_name = "FILE.jsonl", conflicts_with = "input")]
    pub inputs: Option<PathBuf>,
    /// With --inputs, how many runs are under way at once
    #[arg(long, value_name = "N", default_value = "8", requires = "inputs", conflicts_with = "input")]
    pub concurrency: NonZeroUsize,
    /// Write the run's report here as JSON; with --inputs, one report a line
    #[arg(long, value_name = "FILE")]
    pub report: Option<PathBuf>,
    /// Journal the run in this file, so that the same command resumes it
    #[arg(long, value_name = "PATH")]
    pub store: Option<PathBuf>,
    /// With --store, the run's name: one key is one run, however often it is given. A file's own `key` takes its place
    #[arg(long, value_name = "K", requires = "store", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub key: Option<String>,
    /// With --store, retry a stuck run even if that sends a write again which may have been applied
    #[arg(long, requires = "store")]
    pub resend: bool,
    /// With --store, how long writes in flight have to end when the command is told to stop
    #[arg(long, value_name = "TIME", default_value = "25s", value_parser = time)]
    pub grace: std::time::Duration,
    /// Send the run this signal at its start or, with --store, when it is resumed
    #[arg(long = "signal", value_name = "NAME=JSON")]
    pub signals: Vec<String>,
    /// The body of the request, for request.body and request.raw: text, or @FILE
    #[arg(long, value_name = "TEXT|@FILE")]
    pub body: Option<String>,
    /// A header of the request, for request.headers and forward_headers
    #[arg(long = "header", short = 'H', value_name = "NAME: VALUE")]
    pub headers: Vec<String>,
    /// Serve Prometheus metrics at http://ADDR/metrics while it runs, such as 127.0.0.1:9464
    #[arg(long, value_name = "ADDR", value_parser = address)]
    pub metrics: Option<String>,
    /// Bytes of one input
    #[arg(long, value_name = "SIZE", env = "STEPWEAVE_MAX_INPUT_SIZE", default_value = "64MiB", value_parser = bytes)]
    #[arg(help_heading = "Limits")]
    pub max_input_size: usize,
    #[command(flatten)]
    pub memory: MemoryArgs,
    #[command(flatten)]
    pub limits: LimitArgs,
}

#[derive(Args)]
pub struct ShowArgs {
    /// A file that `run --report` wrote, or - for standard input
    pub report: PathBuf,
    /// Write one self-contained HTML page here (- for standard output)
    #[arg(long, value_name = "FILE")]
    pub html: Option<PathBuf>,
    /// Of many reports, the one on this line
    #[arg(long, value_name = "N")]
    pub line: Option<NonZeroUsize>,
    /// Of many reports, the one whose run id or trace id begins with this
    #[arg(long, value_name = "ID", conflicts_with = "line", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub run: Option<String>,
    /// Draw every step, item and attempt, however many there are
    #[arg(long)]
    pub all: bool,
    /// Bytes of the file
    #[arg(long, value_name = "SIZE", env = "STEPWEAVE_MAX_REPORT_SIZE", default_value = "1GiB", value_parser = bytes)]
    #[arg(help_heading = "Limits")]
    pub max_report_size: usize,
}

#[derive(Args)]
pub struct CheckArgs {
    /// Flow files, test files, or folders of them
    #[arg(required = true, value_name = "PATH")]
    pub paths: Vec<PathBuf>,
    /// Treat warnings as errors
    #[arg(long)]
    pub strict: bool,
    /// Print each flow's policies as a table
    #[arg(long)]
    pub explain: bool,
    #[command(flatten)]
    pub limits: LimitArgs,
}

#[derive(Args)]
pub struct TestArgs {
    /// Test files (NAME.test.yaml), the flows that they are beside, or folders of them
    #[arg(required = true, value_name = "PATH")]
    pub paths: Vec<PathBuf>,
    /// Run only the tests whose names contain this
    #[arg(long, value_name = "TEXT")]
    pub only: Option<String>,
    #[command(flatten)]
    pub limits: LimitArgs,
}

#[derive(Args)]
pub struct GraphArgs {
    /// The flow file
    pub file: PathBuf,
    #[command(flatten)]
    pub limits: LimitArgs,
}

#[derive(Args)]
pub struct MemoryArgs {
    /// Bytes of the replies and values of all runs together [default: half of what the process may use]
    #[arg(long, value_name = "SIZE", env = "STEPWEAVE_MAX_MEMORY", value_parser = bytes)]
    #[arg(help_heading = "Limits")]
    max_memory: Option<usize>,
}

impl MemoryArgs {
    pub fn budget(&self) -> MemoryBudget {
        self.max_memory.map(MemoryBudget::new).unwrap_or_default()
    }
}

#[derive(Args)]
#[command(next_help_heading = "Limits")]
pub struct LimitArgs {
    /// Bytes of one flow file [default: 4MiB]
    #[arg(long, value_name = "SIZE", env = "STEPWEAVE_MAX_FILE_SIZE", value_parser = bytes)]
    max_file_size: Option<usize>,
    /// Steps in one file [default: 10000]
    #[arg(long, value_name = "N", env = "STEPWEAVE_MAX_STEPS")]
    max_steps: Option<usize>,
    /// Bytes of one reply, after decompression [default: 64MiB]
    #[arg(long, value_name = "SIZE", env = "STEPWEAVE_MAX_REPLY_SIZE", value_parser = bytes)]
    max_reply_size: Option<usize>,
    /// Bytes of the replies that steps with a cache keep [default: 64MiB, or an eighth of --max-memory]
    #[arg(long, value_name = "SIZE", env = "STEPWEAVE_MAX_CACHE_SIZE", value_parser = bytes)]
    max_cache_size: Option<usize>,
    /// Items of one for_each [default: 1000000]
    #[arg(long, value_name = "N", env = "STEPWEAVE_MAX_ITEMS")]
    max_items: Option<usize>,
    /// Operations of one expression [default: 20000000]
    #[arg(long, value_name = "N", env = "STEPWEAVE_MAX_EXPRESSION_WORK")]
    max_expression_work: Option<usize>,
    /// Bytes that one expression builds or one repeat collects [default: 256MiB]
    #[arg(long, value_name = "SIZE", env = "STEPWEAVE_MAX_VALUE_SIZE", value_parser = bytes)]
    max_value_size: Option<usize>,
}

impl LimitArgs {
    pub fn limits(&self) -> Limits {
        let mut limits = Limits::default();
        if let Some(limit) = self.max_file_size {
            limits = limits.file_size(limit);
        }
        if let Some(limit) = self.max_steps {
            limits = limits.steps(limit);
        }
        if let Some(limit) = self.max_reply_size {
            limits = limits.reply_size(limit);
        }
        if let Some(limit) = self.max_cache_size {
            limits = limits.cache_size(limit);
        }
        if let Some(limit) = self.max_items {
            limits = limits.items(limit);
        }
        if let Some(limit) = self.max_expression_work {
            limits = limits.expression_work(limit);
        }
        if let Some(limit) = self.max_value_size {
            limits = limits.value_size(limit);
        }
        limits
    }
}
