//! Backs the store up. No request names a path, so the admin API cannot be made to write a file anywhere else.
//!
//! A store holds callers' credentials, and without an admin token any user of the machine may call this. So the copy is
//! sent only to a caller who has shown a token. Otherwise it is left beside the store, where only its owner can read it.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::PathBuf;

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use futures_util::stream;
use serde_json::json;
use stepweave::ErrorKind;
use stepweave_durable::unstable::file::{BACKUP_MEDIA_TYPE, back_up_beside};
use stepweave_durable::{StoreError, StoreErrorKind};
use tokio::task::spawn_blocking;

use crate::extract::SharedState;
use crate::problem::Problem;

const CHUNK_BYTES: u64 = 256 << 10;

pub async fn back_up(State(state): SharedState) -> Result<Response, Problem> {
    let copy = back_up_beside(&state.store).await.map_err(refusal)?;
    tracing::info!(target: "stepweave::server", "the store was backed up");
    if state.admin_token.is_none() {
        return Ok(Json(json!({"path": copy.to_string_lossy()})).into_response());
    }
    let (file, bytes) = blocking(move || take(copy)).await.map_err(|error| {
        failure(format!("cannot read the backup; another may have taken its place: {error}"))
    })?;
    let headers = [(CONTENT_TYPE, BACKUP_MEDIA_TYPE.to_owned()), (CONTENT_LENGTH, bytes.to_string())];
    let chunks = stream::try_unfold(file, |file| blocking(move || next_chunk(file)));
    Ok((headers, Body::from_stream(chunks)).into_response())
}

/// The copy loses its name at once, so its space is freed however the download ends.
fn take(copy: PathBuf) -> io::Result<(File, u64)> {
    let file = File::open(&copy)?;
    fs::remove_file(copy)?;
    let bytes = file.metadata()?.len();
    Ok((file, bytes))
}

fn next_chunk(file: File) -> io::Result<Option<(Vec<u8>, File)>> {
    let mut chunk = Vec::with_capacity(CHUNK_BYTES as usize);
    (&file).take(CHUNK_BYTES).read_to_end(&mut chunk)?;
    Ok((!chunk.is_empty()).then_some((chunk, file)))
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> io::Result<T> + Send + 'static) -> io::Result<T> {
    spawn_blocking(work).await?
}

/// An operator is told the whole reason, although it names the store's file.
fn refusal(error: StoreError) -> Problem {
    match error.kind() {
        StoreErrorKind::Invalid | StoreErrorKind::NotFound => {
            Problem::invalid(StatusCode::CONFLICT, error.to_string())
        }
        _ => failure(error.to_string()),
    }
}

fn failure(detail: String) -> Problem {
    tracing::error!(target: "stepweave::server", error = detail, "a backup has failed");
    Problem::new(StatusCode::INTERNAL_SERVER_ERROR, ErrorKind::Failed.as_str(), detail)
}
