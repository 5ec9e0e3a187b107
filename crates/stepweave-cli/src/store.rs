//! `stepweave store`: backs up and checks a SQLite store.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytesize::ByteSize;
use reqwest::header::CONTENT_TYPE;
use reqwest::{Method, Response};
use serde::Deserialize;
use stepweave_draw::text::{counted, printable};
use stepweave_durable::unstable::file::{BACKUP_MEDIA_TYPE, BACKUP_SUFFIX, PartialBackup, back_up_file};
use stepweave_durable::{Store, StoreError, StoreErrorKind};

use crate::admin_client::AdminClient;
use crate::args::{BackupArgs, StoreCommand};
use crate::exit::{CommandError, Exit};
use crate::signals::Signals;
use crate::{stderr, stdout};

/// The server answers only once it has copied the whole store.
const BACKUP_TIMEOUT: Duration = Duration::from_hours(6);

/// The answer of a server that has no admin token.
#[derive(Deserialize)]
struct LeftBesideStore {
    path: PathBuf,
}

pub async fn store(command: StoreCommand) -> Result<Exit, CommandError> {
    match command {
        StoreCommand::Check { path } => check(&path).await?,
        StoreCommand::Backup(args) => back_up(args).await?,
    }
    Ok(Exit::Done)
}

async fn check(path: &Path) -> Result<(), CommandError> {
    refuse_address(path)?;
    let advice = "Check a backup of it, which `stepweave store backup FILE` makes while the server runs";
    let runs = Store::check(path).await.map_err(|error| explained(&error, advice))?;
    let name = printable(&path.to_string_lossy());
    stdout::styled(format_args!("{name} is sound. It has {}.\n", counted(runs as usize, "run")))
}

async fn back_up(BackupArgs { file, admin, store }: BackupArgs) -> Result<(), CommandError> {
    if let Some(store) = store {
        refuse_address(&store)?;
        let advice = "Leave out --store, and the server at --admin makes the backup";
        back_up_file(&store, &file).map_err(|error| explained(&error, advice))?;
    } else {
        let mut signals = Signals::unless_ignored()?;
        // Dropping the download removes what it has written.
        tokio::select! {
            done = back_up_server(&admin, &file) => done?,
            _ = signals.next() => return Err(CommandError::failed("the backup was stopped")),
        }
    }
    let size = ByteSize(file.metadata().map_or(0, |metadata| metadata.len()));
    stderr::info(format_args!("The backup is in {}, and has {size}.\n", printable(&file.to_string_lossy())));
    Ok(())
}

async fn back_up_server(admin: &str, file: &Path) -> Result<(), CommandError> {
    let admin = AdminClient::new(admin)?;
    let backup = PartialBackup::create(file).map_err(CommandError::refused)?;
    let response =
        admin.response(admin.request(Method::POST, "api/store/backup").timeout(BACKUP_TIMEOUT)).await?;
    if response.headers().get(CONTENT_TYPE).is_some_and(|kind| kind == BACKUP_MEDIA_TYPE) {
        return download(response, backup).await;
    }
    let LeftBesideStore { path } = admin.parse(&response.text().await.unwrap_or_default())?;
    // Whatever answers at that address must not make this command move any other file.
    if !path.to_string_lossy().ends_with(BACKUP_SUFFIX) {
        return Err(CommandError::refused("the server's answer does not name a backup"));
    }
    backup.move_from(&path).map_err(|error| {
        CommandError::failed(format!(
            "{error}. A server with no admin token leaves its backup at {}, so run this on its machine and as its user, \
             or give it STEPWEAVE_ADMIN_TOKEN",
            path.display()
        ))
    })
}

async fn download(mut response: Response, backup: PartialBackup) -> Result<(), CommandError> {
    let cut_off = |error: reqwest::Error| {
        CommandError::failed(format!("the backup was cut off: {}", error.without_url()))
    };
    while let Some(chunk) = response.chunk().await.map_err(cut_off)? {
        let written = backup.file().write_all(&chunk);
        written.map_err(|error| CommandError::failed(format!("cannot write the backup: {error}")))?;
    }
    backup.finish().map_err(CommandError::failed)
}

/// The error does not repeat the address, since that may hold a password.
fn refuse_address(path: &Path) -> Result<(), CommandError> {
    if path.to_string_lossy().contains("://") {
        return Err(CommandError::refused(
            "this command takes a store's file. A store on Temporal is backed up with that service's database",
        ));
    }
    Ok(())
}

fn explained(error: &StoreError, if_in_use: &str) -> CommandError {
    match error.kind() {
        StoreErrorKind::Damaged => CommandError::failed(error),
        StoreErrorKind::InUse => CommandError::refused(format!("{error}. {if_in_use}")),
        _ => CommandError::refused(error),
    }
}
