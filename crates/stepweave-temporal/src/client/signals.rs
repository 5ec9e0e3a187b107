//! Sends a flow's signal to a run, and learns what became of it.

use std::time::Duration;

use stepweave::RunId;
use stepweave_durable::StoreError;
use stepweave_durable::unstable::backend::errors::{signal_refused, unavailable};
use stepweave_durable::unstable::backend::{Definition, NewSignal, RESUMABLE_STATUSES, SignalRefusal};
use temporalio_client::grpc::WorkflowService;
use temporalio_client::tonic::Code;
use temporalio_common::protos::temporal::api::history::v1::history_event::Attributes;
use temporalio_common::protos::temporal::api::workflowservice::v1::GetWorkflowExecutionHistoryRequest;
use tokio::time::{Instant, sleep};

use super::workflow::Updated;
use super::{CALL_TIMEOUT, RunExecution, TemporalClient, unreadable_run};
use crate::format::{self, SentSignal, SignalData, SignalRejection, WorkflowInput, hex};
use crate::seal::{KEY_VARIABLE, Keyring};

/// How long a signal is sent again while its run continues as new, and how often.
const CONTINUATION_TIMEOUT: Duration = Duration::from_secs(30);
const CONTINUATION_POLL: Duration = Duration::from_millis(100);

impl TemporalClient {
    /// Reads what a run began with from the first event of its history. Returns `None` if the run can never go on.
    ///
    /// It fails if this process lacks the run's key, since the run could not read a signal that it sealed.
    pub async fn definition(
        &self,
        run: RunExecution,
        keyring: &Keyring,
    ) -> Result<Option<Definition>, StoreError> {
        if !RESUMABLE_STATUSES.contains(&run.memo.status) {
            return Ok(None);
        }
        let request = GetWorkflowExecutionHistoryRequest {
            namespace: self.namespace(),
            execution: Some(run.execution),
            maximum_page_size: 1,
            skip_archival: true,
            ..Default::default()
        };
        let page = self.call(WorkflowService::get_workflow_execution_history, request).await;
        let events = page.map_err(|status| self.store_error(status))?.history.unwrap_or_default().events;
        let Some(Attributes::WorkflowExecutionStartedEventAttributes(started)) =
            events.into_iter().next().and_then(|event| event.attributes)
        else {
            return Err(unreadable_run("its history has no start"));
        };
        let WorkflowInput { mut spec, .. } =
            format::read_first(started.input.as_ref()).map_err(unreadable_run)?;
        keyring.open(spec.id, &mut spec.input).map_err(|error| {
            unavailable("STEPWEAVE_STORE_KEY lacks the run's key", format!("run {}: {error}", spec.id))
        })?;
        Ok(Some(Definition::new(&spec.kind, &spec.flow, &spec.definition)))
    }

    /// Succeeds if the run has the signal, whether from this call or an earlier one.
    pub async fn signal(
        &self,
        mut run: RunExecution,
        signal: NewSignal,
        keyring: &Keyring,
    ) -> Result<(), StoreError> {
        let id = run.memo.id;
        let digest = hex(&signal.digest);
        let signal = seal(&run, signal, keyring)?;
        let give_up_at = Instant::now() + CONTINUATION_TIMEOUT;
        let refusal = loop {
            match self.offer(&run, &signal).await? {
                Ok(()) => return Ok(()),
                Err(SignalRejection::Taken { digest: taken })
                    if is_same(id, taken.clone(), &digest, keyring)? =>
                {
                    return Ok(());
                }
                Err(SignalRejection::Taken { .. }) => break SignalRefusal::Conflict,
                Err(SignalRejection::Refused(refusal)) => break refusal,
                Err(SignalRejection::HistoryFull) => {
                    return Err(unavailable("the run's history is at Temporal's limit", format!("run {id}")));
                }
                Err(SignalRejection::Restoring) if Instant::now() < give_up_at => {
                    sleep(CONTINUATION_POLL).await
                }
                Err(SignalRejection::Restoring) => {
                    return Err(unavailable(
                        "the run cannot take a signal just now",
                        "it is continuing as new",
                    ));
                }
            }
            run = self.find(id).await?;
        };
        Err(signal_refused(&signal.name, refusal))
    }

    /// Offers a signal to one execution of a run.
    async fn offer(
        &self,
        run: &RunExecution,
        signal: &SentSignal,
    ) -> Result<Result<(), SignalRejection>, StoreError> {
        if RESUMABLE_STATUSES.contains(&run.memo.status) {
            return match self.update(run.execution.clone(), "signal", signal).await? {
                Updated::Accepted => Ok(Ok(())),
                Updated::Rejected(message) => serde_json::from_str(&message)
                    .map(Err)
                    .map_err(|_| unavailable("Temporal refuses a request", message)),
                // The run has ended or continued as new since it was found, and is to be found again.
                Updated::Closed => Ok(Err(SignalRejection::Restoring)),
            };
        }
        let digest = match self.query_payloads(CALL_TIMEOUT, &run.execution, "digest", &signal.name).await {
            Ok(result) => format::read_first(result.as_ref()).map_err(unreadable_run)?,
            // The workflow was terminated before any process had run it.
            Err(status) if status.code() == Code::FailedPrecondition => None,
            Err(status) => return Err(self.store_error(status)),
        };
        Ok(Err(match digest {
            Some(digest) => SignalRejection::Taken { digest },
            None => SignalRejection::Refused(SignalRefusal::RunIsOver),
        }))
    }
}

/// Encrypts a signal if its run is encrypted. That covers the digest, from which a short value could be guessed.
fn seal(run: &RunExecution, signal: NewSignal, keyring: &Keyring) -> Result<SentSignal, StoreError> {
    let mut data = SignalData { bytes: signal.text.len(), value: signal.text, digest: hex(&signal.digest) };
    if run.memo.is_sealed {
        if keyring.is_empty() {
            let cause = format!("run {} is encrypted, so its signals need {KEY_VARIABLE} too", run.memo.id);
            return Err(unavailable("STEPWEAVE_STORE_KEY is not set", cause));
        }
        keyring.seal(run.memo.id, &mut data.value);
        keyring.seal(run.memo.id, &mut data.digest);
    }
    Ok(SentSignal { name: signal.name, data })
}

fn is_same(id: RunId, mut stored: String, digest: &str, keyring: &Keyring) -> Result<bool, StoreError> {
    keyring
        .open(id, &mut stored)
        .map_err(|error| unreadable_run(format!("a signal of run {id}: {error}")))?;
    Ok(stored == digest)
}
