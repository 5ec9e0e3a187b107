//! Requests about stored runs: to start one and wait for it, or to ask for its status.

use std::time::{Duration, SystemTime};

use axum::http::HeaderMap;
use axum::response::Response;
use stepweave::RunId;
use stepweave::unstable::memory::Account;
use stepweave_durable::unstable::host::{get_unless_large, submit_for_caller, wait_unless_large};
use stepweave_durable::{StoreError, StoreErrorKind, Submit};
use stepweave_file::unstable::serving::ServedFile;

use super::memory::AnswerMemory;
use super::request::Delivery;
use super::response::{self, FinishedRun};
use super::{Admitted, bearer};
use crate::admission::Permit;
use crate::catalog::{Catalog, Parameters};
use crate::problem::Problem;
use crate::state::ServerState;

/// How long past its deadline a stored run is waited for, since it may be queued or undoing.
const WAIT_PAST_DEADLINE: Duration = Duration::from_secs(60);

/// Answers `GET /runs/ID`.
pub async fn status(
    state: &ServerState,
    catalog: &Catalog,
    parameters: &Parameters<'_>,
    headers: HeaderMap,
    account: &Account,
    permit: Permit,
) -> Result<Response, Problem> {
    let id = parameters.first().and_then(|(_, id)| RunId::parse(str::from_utf8(id).ok()?));
    let id = id.ok_or_else(|| Problem::not_found("there is no such run"))?;
    let fetched = get_unless_large(&state.store, id).await?;
    let (memory, run) = AnswerMemory::read_stored(account, &state.store, id, fetched, false).await?;
    if let Some(file) = catalog.named(&run.flow) {
        // A flow that only its schedule starts has no callers, and its output was not written for any.
        if !file.is_callable() {
            return Err(Problem::not_found("there is no such run"));
        }
        file.flow.authenticate(headers.into()).await.map_err(bearer::refusal)?;
    }
    let response = response::run_status(&run);
    Ok(memory.admit(&response)?.hold_until_sent(permit, response))
}

pub(super) async fn run(
    state: &ServerState,
    file: &ServedFile,
    Admitted { input, headers, permit, input_memory }: Admitted,
    Delivery { key, prefers_async }: Delivery,
) -> Result<Response, Problem> {
    let account = input_memory.account().clone();
    let has_key = key.is_some() || file.has_key;
    let mut submit = Submit::new().headers(headers);
    if let Some(key) = key {
        submit = submit.key(key);
    }
    let note_refusal = |error: &StoreError| {
        if error.kind() == StoreErrorKind::Full {
            state.activity.record_rejection(file.flow.name());
        }
    };
    if prefers_async || file.is_background {
        let id = state.store.submit_file(&file.flow, &input.given, submit).await.inspect_err(note_refusal)?;
        return Ok(response::accepted(id, prefers_async));
    }
    // If the caller leaves, this future is dropped, and the guard withdraws a run that nobody could ask about.
    let submitted_at = SystemTime::now();
    let guard =
        submit_for_caller(&state.store, &file.flow, &input.given, submit).await.inspect_err(note_refusal)?;
    // The stored run has an account of its own, and may need this memory to begin.
    drop((input, input_memory));
    let longest = file.deadline.saturating_add(WAIT_PAST_DEADLINE);
    let id = guard.id();
    let Ok(Ok(fetched)) = tokio::time::timeout(longest, wait_unless_large(&state.store, id)).await else {
        // The run goes on, so this must not read as a refusal.
        return Err(response::unfinished(guard.keep().await));
    };
    guard.release();
    let (memory, run) = match AnswerMemory::read_stored(&account, &state.store, id, fetched, !has_key).await {
        Ok(read) => read,
        // Without a key, a request that is sent again would be a second run.
        Err(_) if !has_key => return Err(response::unfinished(id)),
        Err(problem) => return Err(problem),
    };
    if run.status.has_ended() {
        let response = FinishedRun::stored(&run).into_response(file);
        // A run that has only just ended has given back more than its answer takes.
        let is_repeat = run.key.is_some() && run.ended_at.is_some_and(|ended| ended < submitted_at);
        Ok(if is_repeat { memory.admit(&response)? } else { memory }.hold_until_sent(permit, response))
    } else {
        Ok(response::accepted(run.id, false))
    }
}
