//! Sends a flow's signal to a run, and learns what became of it.

use stepweave::RunId;
use stepweave_durable::StoreError;
use stepweave_durable::unstable::backend::errors::{signal_refused, unavailable};
use stepweave_durable::unstable::backend::{
    Definition, NewSignal, RESUMABLE_STATUSES, SignalRefusal, Verdict,
};
use temporalio_client::grpc::WorkflowService;
use temporalio_client::tonic::Code;
use temporalio_common::protos::temporal::api::history::v1::history_event::Attributes;
use temporalio_common::protos::temporal::api::workflowservice::v1::GetWorkflowExecutionHistoryRequest;
use tokio::time::Instant;

use super::runs::{CONTINUATION_TIMEOUT, still_continuing};
use super::workflow::{Updated, read_rejection};
use super::{CALL_TIMEOUT, RunExecution, TemporalClient, unreadable_run};
use crate::format::{self, SentSignal, SignalData, SignalRejection, WorkflowInput, hex};
use crate::seal::Keyring;

/// Whether a signal is sent, or only judged.
#[derive(Clone, Copy, PartialEq)]
pub enum Delivery {
    Send,
    Check,
}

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

    /// Succeeds if the run has the signal, whether from this call or an earlier one. A check says what sending would do.
    pub async fn signal(
        &self,
        mut run: RunExecution,
        signal: NewSignal,
        delivery: Delivery,
        keyring: &Keyring,
    ) -> Result<Verdict, StoreError> {
        let id = run.memo.id;
        let signal = seal(&run, signal, keyring)?;
        let give_up_at = Instant::now() + CONTINUATION_TIMEOUT;
        loop {
            match self.offer(&run, &signal, delivery).await? {
                None => return Ok(Verdict::New),
                Some(SignalRejection::Restoring) => run = self.find_again(id, give_up_at).await?,
                Some(rejection) => return verdict(id, &signal, rejection, keyring),
            }
        }
    }

    /// Offers a signal to one execution of a run.
    async fn offer(
        &self,
        run: &RunExecution,
        signal: &SentSignal,
        delivery: Delivery,
    ) -> Result<Option<SignalRejection>, StoreError> {
        if !RESUMABLE_STATUSES.contains(&run.memo.status) {
            return self.rejection_by_closed(run, signal).await.map(Some);
        } else if delivery == Delivery::Check {
            return Ok(self.query(&run.execution, "check-signal", &signal.outline()).await?);
        }
        match self.update(run.execution.clone(), "signal", signal).await? {
            Updated::Accepted => Ok(None),
            Updated::Rejected(message) => read_rejection(message).map(Some),
            // The run has ended or continued as new since it was found, and is to be found again.
            Updated::Closed => Ok(Some(SignalRejection::Restoring)),
        }
    }

    /// What a workflow that has closed says of a signal.
    pub(super) async fn rejection_by_closed(
        &self,
        run: &RunExecution,
        signal: &SentSignal,
    ) -> Result<SignalRejection, StoreError> {
        let digest = match self.query_payloads(CALL_TIMEOUT, &run.execution, "digest", &signal.name).await {
            Ok(result) => format::read_first(result.as_ref()).map_err(unreadable_run)?,
            // The workflow was terminated before any process had run it.
            Err(status) if status.code() == Code::FailedPrecondition => None,
            Err(status) => return Err(self.store_error(status)),
        };
        Ok(match digest {
            Some(digest) => SignalRejection::Taken { digest },
            None => SignalRejection::Refused(SignalRefusal::RunIsOver),
        })
    }
}

/// Encrypts a signal if its run is encrypted. That covers the digest, from which a short value could be guessed.
pub(super) fn seal(
    run: &RunExecution,
    signal: NewSignal,
    keyring: &Keyring,
) -> Result<SentSignal, StoreError> {
    let mut data = SignalData { bytes: signal.text.len(), value: signal.text, digest: hex(&signal.digest) };
    run.seal([&mut data.value, &mut data.digest], keyring)?;
    Ok(SentSignal { name: signal.name, data })
}

/// What a rejection means to the signal's sender. It is a success if the run has the same value already.
pub(super) fn verdict(
    id: RunId,
    signal: &SentSignal,
    rejection: SignalRejection,
    keyring: &Keyring,
) -> Result<Verdict, StoreError> {
    let refusal = match rejection {
        SignalRejection::Taken { digest } => {
            if open(id, digest, keyring)? == open(id, signal.data.digest.clone(), keyring)? {
                return Ok(Verdict::Repeat);
            }
            SignalRefusal::Conflict
        }
        SignalRejection::Refused(refusal) => refusal,
        SignalRejection::HistoryFull => {
            return Err(unavailable("the run's history is at Temporal's limit", format!("run {id}")));
        }
        SignalRejection::Restoring => return Err(still_continuing()),
    };
    Err(signal_refused(&signal.name, refusal))
}

fn open(id: RunId, mut digest: String, keyring: &Keyring) -> Result<String, StoreError> {
    keyring
        .open(id, &mut digest)
        .map_err(|error| unreadable_run(format!("a signal of run {id}: {error}")))?;
    Ok(digest)
}
