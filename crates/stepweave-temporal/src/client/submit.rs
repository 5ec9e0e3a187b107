//! Starts a run's workflow. Temporal has one workflow for each id, and that is what makes a key hold everywhere.

use std::collections::HashMap;

use sha2::{Digest, Sha256};
use stepweave::RunId;
use stepweave_durable::__private::refusal::{invalid, key_reused, unavailable};
use stepweave_durable::__private::{Key, NewRun, Programs};
use stepweave_durable::{RunStatus, StoreError};
use temporalio_client::grpc::WorkflowService;
use temporalio_client::tonic::Code;
use temporalio_common::protos::temporal::api::common::v1::{Memo, Payload, SearchAttributes, WorkflowType};
use temporalio_common::protos::temporal::api::enums::v1::WorkflowIdReusePolicy;
use temporalio_common::protos::temporal::api::sdk::v1::UserMetadata;
use temporalio_common::protos::temporal::api::workflowservice::v1::StartWorkflowExecutionRequest;

use super::{Link, damaged, latest, task_queue};
use crate::format::{self, Case, LARGEST_PAYLOAD, Standing, Start, hex, payload};
use crate::seal::{Keys, VARIABLE};

/// Each further try means that yet another run took the key and gave it up in the meantime.
const TRIES: usize = 4;

/// A run that is ready to be started.
pub struct Submission {
    pub flow: String,
    id: RunId,
    key: Option<String>,
    input_hashes: Option<[String; 2]>,
    request: StartWorkflowExecutionRequest,
}

impl Link {
    pub fn prepare_run(
        &self,
        run: NewRun,
        programs: &Programs,
        keys: &Keys,
    ) -> Result<Submission, StoreError> {
        let NewRun { id, definition, key, mut input, mut private, holds_secrets, trace } = run;
        let flow = definition.flow.clone();
        if holds_secrets && keys.is_empty() {
            let error =
                format!("flow `{flow}` uses its request's headers, and Temporal would keep them for good");
            tracing::error!(target: "stepweave::store", error, "a run was refused: set {VARIABLE}, to have them encrypted");
            return Err(unavailable("STEPWEAVE_STORE_KEY is not set", error));
        }
        format::check_size(&input).map_err(|fault| invalid(format!("the input {fault}")))?;
        let graph = programs.find(&definition).map_err(invalid)?.graph();
        let (id, input_hashes) = key.as_ref().map_or((id, None), |key| self.keyed(id, &flow, key));
        // A short input could be found from its hash.
        let mut stored_hashes = input_hashes.clone();
        [&mut input]
            .into_iter()
            .chain(&mut private)
            .chain(stored_hashes.iter_mut().flatten())
            .for_each(|text| keys.seal(id, text));
        let (kind, definition) = (definition.kind, definition.text.to_string());
        let case = Case { id, flow: flow.clone(), kind, definition, input, private, trace };
        let start = Start { case, graph, key: key.map(|key| key.text) };
        if format::size_of(&start) > LARGEST_PAYLOAD {
            return Err(invalid(format!(
                "flow `{flow}` and its input are together larger than the limit of 1.5 MiB on Temporal"
            )));
        }
        let attributes = [
            (format::FLOW_ATTRIBUTE, format::tag(&flow)),
            (format::STATUS_ATTRIBUTE, RunStatus::Queued.to_string()),
        ];
        let memo = [
            (format::STANDING_MEMO, payload(&Standing::queued(&start))),
            (format::INPUT_MEMO, payload(&stored_hashes)),
        ];
        let request = StartWorkflowExecutionRequest {
            namespace: self.namespace(),
            workflow_id: format::workflow_id(&self.address.task_queue, id),
            workflow_type: Some(WorkflowType { name: format::WORKFLOW.into() }),
            task_queue: task_queue(self.address.task_queue.clone()),
            input: format::payloads(&start),
            identity: self.identity(),
            request_id: id.to_string(),
            workflow_id_reuse_policy: WorkflowIdReusePolicy::RejectDuplicate.into(),
            memo: Some(Memo { fields: fields(memo) }),
            search_attributes: Some(SearchAttributes {
                indexed_fields: fields(attributes.map(|(name, value)| (name, payload(&value)))),
            }),
            user_metadata: Some(UserMetadata { summary: Some(payload(&format::tag(&flow))), details: None }),
            ..Default::default()
        };
        Ok(Submission { flow, id, key: start.key, input_hashes, request })
    }

    /// The run's id, of which half stays random, and the hashes that another input must have to be the same.
    fn keyed(&self, random: RunId, flow: &str, key: &Key) -> (RunId, Option<[String; 2]>) {
        let whose = Sha256::digest(payload(&(&self.address.task_queue, flow, &key.text, key.caller)).data);
        let id =
            RunId::parse(&format!("{}{}", hex(&whose[..8]), &random.to_string()[16..])).unwrap_or(random);
        (id, Some(key.input.map(|input| hex(&Sha256::digest([&whose[..], &input].concat())))))
    }

    /// Gives the id of the run that has its key, and whether that is the new one. If there is no `room`, and the
    /// key has no run, that is the error.
    pub async fn submit(
        &self,
        mut run: Submission,
        room: Result<(), StoreError>,
        keys: &Keys,
    ) -> Result<(RunId, bool), StoreError> {
        for _ in 0..TRIES {
            if room.is_ok() {
                match self.call(WorkflowService::start_workflow_execution, run.request.clone()).await {
                    Ok(_) => return Ok((run.id, true)),
                    Err(status) if status.code() == Code::AlreadyExists => {}
                    Err(status) => return Err(self.fault(status)),
                }
            }
            let Some(key) = &run.key else { break };
            match self.describe(latest(run.request.workflow_id.clone())).await? {
                Some(mut holder) if holder.standing.key.is_some() => {
                    let mut hashes = holder.input_hashes.iter_mut().flatten();
                    hashes.try_for_each(|hash| keys.open(holder.standing.id, hash)).map_err(damaged)?;
                    let mut pairs =
                        holder.input_hashes.iter().flatten().zip(run.input_hashes.iter().flatten());
                    let is_same = pairs.any(|(then, now)| then == now);
                    return if is_same { Ok((holder.standing.id, false)) } else { Err(key_reused(key)) };
                }
                _ => room.clone()?,
            }
            run.request.workflow_id_reuse_policy = WorkflowIdReusePolicy::AllowDuplicateFailedOnly.into();
        }
        room?;
        Err(unavailable("Temporal refuses a request", "the id of the run's workflow is taken"))
    }
}

fn fields(named: [(&str, Payload); 2]) -> HashMap<String, Payload> {
    named.map(|(name, value)| (name.to_owned(), value)).into()
}
