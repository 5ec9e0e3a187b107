//! Starts a run's workflow.
//!
//! The id of a keyed run's workflow is derived from the key. Temporal allows one workflow for each id, so a key holds
//! across all processes with no lock.

use futures_util::future::try_join_all;
use sha2::{Digest, Sha256};
use stepweave::RunId;
use stepweave::unstable::trace::new_run_id;
use stepweave_durable::StoreError;
use stepweave_durable::unstable::backend::errors::{invalid, unavailable};
use stepweave_durable::unstable::backend::{Key, KeyName, KeyedRun, NewRun, Programs};
use temporalio_client::grpc::WorkflowService;
use temporalio_client::tonic::{Code, Status};
use temporalio_common::protos::temporal::api::common::v1::{
    Memo, SearchAttributes, WorkflowExecution, WorkflowType,
};
use temporalio_common::protos::temporal::api::enums::v1::WorkflowIdReusePolicy;
use temporalio_common::protos::temporal::api::sdk::v1::UserMetadata;
use temporalio_common::protos::temporal::api::workflowservice::v1::StartWorkflowExecutionRequest;

use super::{
    CALL_TIMEOUT, RunExecution, TemporalClient, call_on, latest_execution, payload_map, task_queue,
    unreadable_run,
};
use crate::format::{self, LARGEST_PAYLOAD, RunMemo, RunSpec, WorkflowInput, hex, payload};
use crate::seal::{KEY_VARIABLE, Keyring};

/// A further attempt is needed only if yet another run took the key and gave it up in the meantime.
const MAX_START_ATTEMPTS: usize = 16;

/// A run that is ready to be started.
pub struct Submission {
    pub input: WorkflowInput,
    key: Option<Key>,
    /// The hashes that are stored with the key.
    hashes: Option<[String; 2]>,
}

pub enum Submitted {
    New(RunId, WorkflowExecution),
    /// The key has this run already.
    Repeat(RunId),
}

impl Submitted {
    pub fn id(&self) -> RunId {
        let (Self::New(id, _) | Self::Repeat(id)) = self;
        *id
    }
}

impl TemporalClient {
    /// Checks a run against Temporal's limits, and encrypts it.
    pub fn prepare_run(
        &self,
        run: NewRun,
        programs: &Programs,
        keyring: &Keyring,
    ) -> Result<Submission, StoreError> {
        let NewRun { mut id, definition, key, mut input, mut private, holds_secrets, trace } = run;
        let flow = definition.flow.clone();
        if holds_secrets && keyring.is_empty() {
            let error =
                format!("flow `{flow}` uses its request's headers, and Temporal would keep them for good");
            tracing::error!(target: "stepweave::store", error, "a run was refused: set {KEY_VARIABLE}, to have them encrypted");
            return Err(unavailable("STEPWEAVE_STORE_KEY is not set", error));
        }
        format::check_size(&input).map_err(|too_large| invalid(format!("the input {too_large}")))?;
        let graph = programs.find(&definition).map_err(|error| invalid(error.to_string()))?.graph();
        let mut stored_hashes = None;
        if let Some(key) = &key {
            let digest = self.key_digest(&flow, &key.name);
            id = keyed_id(&digest, id);
            let mut hashes = key.hashes(&digest).map(|hash| hex(&hash));
            // The hashes are sealed too, since a short input could be guessed from its hash.
            for hash in &mut hashes {
                keyring.seal(id, hash);
            }
            stored_hashes = Some(hashes);
        }
        keyring.seal(id, &mut input);
        if let Some(private) = &mut private {
            keyring.seal(id, private);
        }
        let spec = RunSpec {
            id,
            flow: flow.clone(),
            kind: definition.kind,
            definition: definition.text.to_string(),
            input,
            private,
            trace,
        };
        let workflow_input = WorkflowInput {
            spec,
            graph,
            key: key.as_ref().map(|key| key.name.text.clone()),
            is_admitted: false,
            continued: None,
        };
        if format::size_of(&workflow_input) > LARGEST_PAYLOAD {
            return Err(invalid(format!(
                "flow `{flow}` and its input are together larger than the limit of 1.5 MiB on Temporal"
            )));
        }
        Ok(Submission { input: workflow_input, key, hashes: stored_hashes })
    }

    fn start_request(&self, run: &Submission, reuse: WorkflowIdReusePolicy) -> StartWorkflowExecutionRequest {
        let memo = RunMemo::initial(&run.input);
        let (id, flow) = (memo.id, format::tag(&memo.flow));
        let [key_hash, request_hash] = format::lookup_attributes(&run.input);
        let attributes = [
            (format::FLOW_ATTRIBUTE, flow.clone()),
            (format::STATUS_ATTRIBUTE, memo.status.to_string()),
            key_hash,
            request_hash,
        ];
        let memo = [(format::RUN_MEMO, payload(&memo)), (format::INPUT_MEMO, payload(&run.hashes))];
        StartWorkflowExecutionRequest {
            namespace: self.namespace(),
            workflow_id: format::workflow_id(&self.address.task_queue, id),
            workflow_type: Some(WorkflowType { name: format::WORKFLOW.into() }),
            task_queue: task_queue(self.address.task_queue.clone()),
            input: format::payloads(&run.input),
            identity: self.identity(),
            request_id: id.to_string(),
            workflow_id_reuse_policy: reuse.into(),
            request_eager_execution: run.input.is_admitted,
            memo: Some(Memo { fields: payload_map(memo) }),
            search_attributes: Some(SearchAttributes {
                indexed_fields: payload_map(attributes.map(|(name, value)| (name, payload(&value)))),
            }),
            user_metadata: Some(UserMetadata { summary: Some(payload(&flow)), details: None }),
            ..Default::default()
        }
    }

    /// Starts the run's workflow, unless its key has a run already.
    pub async fn submit(&self, run: Submission, keyring: &Keyring) -> Result<Submitted, StoreError> {
        // Starting the workflow tests only the key's own name, so any other names must be looked up first.
        if run.key.as_ref().is_some_and(|key| key.names().len() > 1)
            && let Some(earlier) = self.find_repeated_run(&run, keyring).await?
        {
            return Ok(Submitted::Repeat(earlier));
        }
        let mut reuse = WorkflowIdReusePolicy::RejectDuplicate;
        for _ in 0..MAX_START_ATTEMPTS {
            match self.start_workflow(self.start_request(&run, reuse)).await {
                Ok(execution) => return Ok(Submitted::New(run.input.spec.id, execution)),
                Err(status) if status.code() == Code::AlreadyExists => {}
                Err(status) => return Err(self.store_error(status)),
            }
            if run.key.is_none() {
                break;
            }
            if let Some(earlier) = self.find_repeated_run(&run, keyring).await? {
                return Ok(Submitted::Repeat(earlier));
            }
            // The workflow with this id has given its key up, which it does by failing.
            reuse = WorkflowIdReusePolicy::AllowDuplicateFailedOnly;
        }
        Err(unavailable("Temporal refuses a request", "the id of the run's workflow is taken"))
    }

    /// An eager start gives the workflow's first task straight to this process. The SDK does that only on its worker's connection.
    async fn start_workflow(
        &self,
        request: StartWorkflowExecutionRequest,
    ) -> Result<WorkflowExecution, Status> {
        let workflow_id = request.workflow_id.clone();
        let start = WorkflowService::start_workflow_execution;
        let eager = self.worker_connection.borrow().clone().filter(|_| request.request_eager_execution);
        let started = match eager {
            Some(connection) => call_on(connection, CALL_TIMEOUT, start, request).await,
            None => self.call(start, request).await,
        };
        Ok(WorkflowExecution { workflow_id, run_id: started?.run_id })
    }

    /// Returns the run that a submission repeats, or `None` if it is new or has no key.
    pub async fn find_repeated_run(
        &self,
        run: &Submission,
        keyring: &Keyring,
    ) -> Result<Option<RunId>, StoreError> {
        let Some(key) = &run.key else { return Ok(None) };
        let found =
            try_join_all(key.names().into_iter().map(|name| self.run_with_key(run, name, keyring))).await?;
        key.find_run(&Vec::from_iter(found.into_iter().flatten()))
    }

    /// Finds the run that holds a key, or else the last one that gave it up.
    pub async fn find_by_key(&self, flow: &str, name: &KeyName) -> Result<Option<RunExecution>, StoreError> {
        let id = keyed_id(&self.key_digest(flow, name), new_run_id());
        self.describe(latest_execution(format::workflow_id(&self.address.task_queue, id))).await
    }

    async fn run_with_key(
        &self,
        run: &Submission,
        name: &KeyName,
        keyring: &Keyring,
    ) -> Result<Option<KeyedRun>, StoreError> {
        let digest = self.key_digest(&run.input.spec.flow, name);
        let found = self.find_by_key(&run.input.spec.flow, name).await?;
        // A run that has given its key up keeps its workflow, but no longer counts.
        let Some(found) = found.filter(|found| found.memo.key.is_some()) else { return Ok(None) };
        let id = found.memo.id;
        let read_hash = |mut hash: String| {
            keyring.open(id, &mut hash).map_err(unreadable_run)?;
            unhex(&hash).ok_or_else(|| unreadable_run("the hash of its input is not hexadecimal"))
        };
        let [given, filled] = found.input_hashes.unwrap_or_default().map(read_hash);
        let (status, hashes) = (found.memo.status, [given?, filled?]);
        Ok(Some(KeyedRun { id, status, name: Some(name.clone()), salt: digest.into(), hashes }))
    }

    /// Names the workflow of the run that has this key, and salts that run's hashes. This is a stored format.
    fn key_digest(&self, flow: &str, name: &KeyName) -> [u8; 32] {
        Sha256::digest(payload(&(&self.address.task_queue, flow, &name.text, name.caller)).data).into()
    }
}

/// The first half of a keyed run's id comes from its key, and names its workflow. The second half stays random.
fn keyed_id(digest: &[u8; 32], random: RunId) -> RunId {
    RunId::parse(&format!("{}{}", hex(&digest[..8]), &random.to_string()[16..])).unwrap_or(random)
}

fn unhex(text: &str) -> Option<Vec<u8>> {
    (0..text.len()).step_by(2).map(|at| u8::from_str_radix(text.get(at..at + 2)?, 16).ok()).collect()
}
