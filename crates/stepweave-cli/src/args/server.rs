//! The arguments of `serve`.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use clap::builder::BoolishValueParser;

use super::values::{address, bytes, time};
use super::{LimitArgs, MemoryArgs};

pub const DEFAULT_LISTEN: &str = "127.0.0.1:8080";
pub const DEFAULT_ADMIN: &str = "127.0.0.1:9090";

#[derive(Args)]
#[command(
    after_help = "STEPWEAVE_TOKEN and STEPWEAVE_ADMIN_TOKEN turn on bearer tokens for the two addresses. \
                  STEPWEAVE_STORE_KEY encrypts what is stored on Temporal."
)]
pub struct ServeArgs {
    /// The folder of flow files
    #[arg(env = "STEPWEAVE_DIR")]
    pub dir: PathBuf,
    /// Where flows are served
    #[arg(long, value_name = "ADDR", env = "STEPWEAVE_LISTEN", default_value = DEFAULT_LISTEN, value_parser = address)]
    pub listen: String,
    /// Where the dashboard, metrics and health checks are served
    #[arg(long, value_name = "ADDR", env = "STEPWEAVE_ADMIN", default_value = DEFAULT_ADMIN, value_parser = address)]
    pub admin: String,
    /// Where runs that must survive a crash are kept: a file, or temporal://HOST:PORT/NAMESPACE
    #[arg(
        long,
        value_name = "PATH",
        env = "STEPWEAVE_STORE",
        hide_env_values = true,
        default_value = "stepweave.db"
    )]
    pub store: PathBuf,
    /// How long a stored run and its key are kept once it has ended [default: 7d, or what a Temporal namespace says]
    #[arg(long, value_name = "TIME", env = "STEPWEAVE_RETENTION", value_parser = time)]
    pub retention: Option<Duration>,
    /// Let this origin's pages call flows from a browser, such as https://shop.example. Repeat it, or use commas
    #[arg(long, value_name = "ORIGIN", env = "STEPWEAVE_CORS", value_delimiter = ',')]
    pub cors: Vec<String>,
    /// Reload only at SIGHUP, and not when files change
    #[arg(long, env = "STEPWEAVE_NO_WATCH", value_parser = BoolishValueParser::new())]
    pub no_watch: bool,
    /// At SIGTERM, how long to go on serving while readiness fails
    #[arg(long, value_name = "TIME", env = "STEPWEAVE_SHUTDOWN_DELAY", default_value = "0s", value_parser = time)]
    pub shutdown_delay: Duration,
    /// After that, how long requests and stored runs have to end
    #[arg(long, value_name = "TIME", env = "STEPWEAVE_GRACE", default_value = "25s", value_parser = time)]
    pub grace: Duration,
    /// Requests in flight
    #[arg(
        long,
        value_name = "N",
        env = "STEPWEAVE_MAX_REQUESTS",
        default_value = "1024",
        help_heading = "Limits"
    )]
    pub max_requests: NonZeroUsize,
    /// Bytes of a request's body
    #[arg(long, value_name = "SIZE", env = "STEPWEAVE_MAX_BODY_SIZE", default_value = "1MiB", value_parser = bytes)]
    #[arg(help_heading = "Limits")]
    pub max_body_size: usize,
    /// Time for a request's head to arrive, and then its body
    #[arg(long, value_name = "TIME", env = "STEPWEAVE_READ_TIMEOUT", default_value = "10s", value_parser = time)]
    #[arg(help_heading = "Limits")]
    pub read_timeout: Duration,
    /// Stored runs of one flow that are under way
    #[arg(
        long,
        value_name = "N",
        env = "STEPWEAVE_MAX_RUNNING",
        default_value = "256",
        help_heading = "Limits"
    )]
    pub max_running: NonZeroUsize,
    /// Stored runs of one flow that are queued
    #[arg(
        long,
        value_name = "N",
        env = "STEPWEAVE_MAX_BACKLOG",
        default_value = "100000",
        help_heading = "Limits"
    )]
    pub max_backlog: usize,
    #[command(flatten)]
    pub memory: MemoryArgs,
    #[command(flatten)]
    pub limits: LimitArgs,
}
