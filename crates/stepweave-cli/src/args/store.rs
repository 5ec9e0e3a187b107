//! The arguments of `store`.

use std::path::PathBuf;

use clap::{Args, Subcommand};

use super::DEFAULT_ADMIN;

#[derive(Subcommand)]
pub enum StoreCommand {
    /// Copy a running server's store, or one that is not in use, to a new file
    Backup(BackupArgs),
    /// Read all of a store or a backup that is not in use, and say whether it is damaged
    Check {
        /// The store's file
        path: PathBuf,
    },
}

#[derive(Args)]
#[command(
    after_help = "STEPWEAVE_ADMIN_TOKEN is sent as the bearer token. If the server has no admin token, run this \
                        on its machine and as its user."
)]
pub struct BackupArgs {
    /// The file to make. It must not exist
    pub file: PathBuf,
    /// The server's admin address, or its URL
    #[arg(long, value_name = "ADDR", env = "STEPWEAVE_ADMIN", hide_env_values = true, default_value = DEFAULT_ADMIN)]
    pub admin: String,
    /// Copy this store, which is not in use, and ask no server
    #[arg(long, value_name = "PATH")]
    pub store: Option<PathBuf>,
}
