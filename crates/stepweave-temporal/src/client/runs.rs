//! Calls about one run: finding it, reading it, waiting for it, and withdrawing it.

use std::pin::pin;
use std::time::{Duration, SystemTime};

use futures_util::FutureExt;
use stepweave::{ErrorKind, RunId};
use stepweave_durable::unstable::backend::errors::{not_found, unavailable};
use stepweave_durable::unstable::backend::{RunOutcome, RunRecord, failure_texts, new_summary, new_waiting};
use stepweave_durable::{ActionRecord, RunStatus, RunSummary, StoreError, StoreErrorKind};
use temporalio_client::grpc::WorkflowService;
use temporalio_client::tonic::Code;
use temporalio_common::protos::temporal::api::common::v1::WorkflowExecution;
use temporalio_common::protos::temporal::api::enums::v1::{HistoryEventFilterType, WorkflowExecutionStatus};
use temporalio_common::protos::temporal::api::history::v1::history_event::Attributes;
use temporalio_common::protos::temporal::api::workflow::v1::WorkflowExecutionInfo;
use temporalio_common::protos::temporal::api::workflowservice::v1::{
    DescribeWorkflowExecutionRequest, GetWorkflowExecutionHistoryRequest,
    GetWorkflowExecutionHistoryReverseRequest,
};
use tokio::time::{Instant, sleep};

use super::{CALL_TIMEOUT, TemporalClient, latest_execution, unreadable_run};
use crate::format::{self, ACTIONS_MEMO, ActivityResult, INPUT_MEMO, RUN_MEMO, RunMemo, time_of};
use crate::seal::{KEY_VARIABLE, Keyring};

/// The interval between polls of a run doubles, from the minimum to the maximum.
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(500);
const MAX_POLL_INTERVAL: Duration = Duration::from_secs(8);
/// How long a workflow may take to appear in Temporal's search.
const SEARCH_LAG: Duration = Duration::from_secs(5);
/// How long a call is made again while its run continues as new, and how often.
pub(super) const CONTINUATION_TIMEOUT: Duration = Duration::from_secs(30);
const CONTINUATION_POLL: Duration = Duration::from_millis(100);

/// A run's workflow execution, as Temporal describes it.
pub struct RunExecution {
    pub execution: WorkflowExecution,
    pub memo: RunMemo,
    pub(super) actions: Vec<ActionRecord>,
    /// The hashes that were stored with the run's key, in hexadecimal and perhaps sealed.
    pub(super) input_hashes: Option<[String; 2]>,
    submitted_at: SystemTime,
    /// The run goes on in a later execution, so this one's memo is out of date.
    has_continued: bool,
}

impl RunExecution {
    pub(super) fn from_info(info: WorkflowExecutionInfo) -> Result<Self, StoreError> {
        let memo_field = |name| info.memo.as_ref().and_then(|memo| memo.fields.get(name));
        let to_micros = |time| SystemTime::try_from(time).ok().map(format::micros);
        let mut memo: RunMemo = format::read(memo_field(RUN_MEMO)).map_err(unreadable_run)?;
        let (opened_at, closed_at) =
            (info.start_time.and_then(to_micros), info.close_time.and_then(to_micros));
        if memo.status == RunStatus::Running {
            memo.started_at = memo.started_at.or(opened_at);
        }
        if info.status() == WorkflowExecutionStatus::Completed && !memo.status.has_ended() {
            memo.status = RunStatus::Succeeded;
            memo.ended_at = closed_at;
            memo.concluded_before = Some(u32::MAX);
        }
        // A workflow that is ended through Temporal itself has no chance to update its memo.
        if matches!(info.status(), WorkflowExecutionStatus::Terminated | WorkflowExecutionStatus::TimedOut) {
            let message = "the run's workflow was ended in Temporal, with nothing undone".into();
            let RunOutcome { status, error, .. } =
                RunOutcome::without_report(RunStatus::Discarded, ErrorKind::Cancelled, message);
            memo =
                RunMemo { status, error, ended_at: closed_at, concluded_before: None, waiting: None, ..memo };
        }
        Ok(Self {
            actions: format::read(memo_field(ACTIONS_MEMO)).unwrap_or_default(),
            input_hashes: format::read(memo_field(INPUT_MEMO)).ok(),
            submitted_at: time_of(memo.submitted_at.or(opened_at).unwrap_or(0)),
            memo,
            has_continued: info.status() == WorkflowExecutionStatus::ContinuedAsNew,
            execution: info.execution.unwrap_or_default(),
        })
    }

    /// Encrypts texts that are to be sent to the run, if the run is encrypted.
    pub(super) fn seal<'a>(
        &self,
        texts: impl IntoIterator<Item = &'a mut String>,
        keyring: &Keyring,
    ) -> Result<(), StoreError> {
        let id = self.memo.id;
        if !self.memo.is_sealed {
            return Ok(());
        } else if keyring.is_empty() {
            let cause = format!("run {id} is encrypted, so what is sent to it needs {KEY_VARIABLE} too");
            return Err(unavailable("STEPWEAVE_STORE_KEY is not set", cause));
        }
        texts.into_iter().for_each(|text| keyring.seal(id, text));
        Ok(())
    }

    pub fn summary(&self, keyring: &Keyring) -> RunSummary {
        let RunMemo { id, flow, status, key, started_at, ended_at, mut error, is_sealed, waiting, .. } =
            self.memo.clone();
        if is_sealed && let Some(error) = &mut error {
            for text in failure_texts(error) {
                // An error that no key opens stays sealed, so that the run can still be listed.
                let _ = keyring.open(id, text);
            }
        }
        let mut summary = new_summary(id, flow, status, self.submitted_at);
        summary.key = key;
        summary.request_id.clone_from(&self.memo.request_id);
        summary.started_at = started_at.map(time_of);
        summary.ended_at = ended_at.map(time_of);
        summary.error = error;
        summary.waiting = waiting.map(|waiting| new_waiting(waiting.until.map(time_of), waiting.signals));
        summary
    }
}

impl TemporalClient {
    pub async fn find(&self, id: RunId) -> Result<RunExecution, StoreError> {
        let workflow_id = format::workflow_id(&self.address.task_queue, id);
        let latest =
            self.describe(latest_execution(workflow_id.clone())).await?.ok_or_else(|| not_found(id))?;
        if latest.memo.id == id {
            return Ok(latest);
        }
        // The run may have given up its key, and with it its workflow's id, to a later run. Only a search finds it then.
        // It began before the latest run, so it is searchable by the time that one is.
        let searchable_at =
            Instant::now() + SEARCH_LAG.saturating_sub(self.clock.elapsed_since(latest.submitted_at));
        let condition = format!("WorkflowId = '{workflow_id}'");
        let mut token = Vec::new();
        loop {
            let page =
                self.search(&condition, 1000, token).await.map_err(|status| self.store_error(status))?;
            if let Some(run) = page.runs.into_iter().find(|run| run.memo.id == id) {
                return self.describe(run.execution).await?.ok_or_else(|| not_found(id));
            }
            token = page.next_token;
            // An empty token ends the search, and starts it again from the first page.
            if token.is_empty() {
                if Instant::now() >= searchable_at {
                    return Err(not_found(id));
                }
                sleep(MIN_POLL_INTERVAL).await;
            }
        }
    }

    /// Finds out, through any outage, whether a run was started although the call that starts it has failed.
    pub async fn find_if_started(&self, id: RunId) -> Option<WorkflowExecution> {
        let latest = latest_execution(format::workflow_id(&self.address.task_queue, id));
        loop {
            self.until_healthy().await;
            if let Ok(info) = self.describe_workflow(latest.clone()).await {
                let run = RunExecution::from_info(info?).ok()?;
                return (run.memo.id == id).then_some(run.execution);
            }
            sleep(MIN_POLL_INTERVAL).await;
        }
    }

    /// Finds a run again after a pause, because it has ended or is continuing as new.
    pub(super) async fn find_again(
        &self,
        id: RunId,
        give_up_at: Instant,
    ) -> Result<RunExecution, StoreError> {
        if Instant::now() >= give_up_at {
            return Err(still_continuing());
        }
        sleep(CONTINUATION_POLL).await;
        self.find(id).await
    }

    /// Returns `None` if there is no such execution.
    pub async fn describe(&self, execution: WorkflowExecution) -> Result<Option<RunExecution>, StoreError> {
        self.describe_workflow(execution).await?.map(RunExecution::from_info).transpose()
    }

    pub(super) async fn describe_workflow(
        &self,
        execution: WorkflowExecution,
    ) -> Result<Option<WorkflowExecutionInfo>, StoreError> {
        let request =
            DescribeWorkflowExecutionRequest { namespace: self.namespace(), execution: Some(execution) };
        match self.call(WorkflowService::describe_workflow_execution, request).await {
            Ok(response) => Ok(response.workflow_execution_info),
            Err(status) if status.code() == Code::NotFound => Ok(None),
            Err(status) => Err(self.store_error(status)),
        }
    }

    /// Like [`describe`](Self::describe), but follows a run that has continued as new.
    pub async fn describe_latest(
        &self,
        execution: WorkflowExecution,
    ) -> Result<Option<RunExecution>, StoreError> {
        match self.describe(execution).await? {
            Some(run) if run.has_continued => match self.find(run.memo.id).await {
                Err(error) if error.kind() == StoreErrorKind::NotFound => Ok(None),
                found => found.map(Some),
            },
            described => Ok(described),
        }
    }

    /// Waits until `condition` holds for a run, through any outage. Returns `None` if its workflow has been deleted.
    ///
    /// Temporal says at once when a workflow closes. That of a stuck or waiting run stays open, so the run is polled as well.
    pub async fn wait_until(
        &self,
        mut execution: WorkflowExecution,
        condition: impl Fn(&RunMemo) -> bool,
    ) -> Option<RunExecution> {
        loop {
            let watched = execution.clone();
            let mut closed = pin!(self.wait_until_closed(&watched).fuse());
            let mut interval = MIN_POLL_INTERVAL;
            while execution == watched {
                tokio::select! {
                    () = &mut closed => interval = MIN_POLL_INTERVAL,
                    () = sleep(interval) => interval = MAX_POLL_INTERVAL.min(interval * 2),
                }
                match self.describe_latest(watched.clone()).await {
                    Ok(Some(run)) if condition(&run.memo) => return Some(run),
                    Ok(Some(run)) => execution = run.execution,
                    Ok(None) => return None,
                    Err(_) => {}
                }
            }
        }
    }

    async fn wait_until_closed(&self, execution: &WorkflowExecution) {
        let request = GetWorkflowExecutionHistoryRequest {
            namespace: self.namespace(),
            execution: Some(execution.clone()),
            wait_new_event: true,
            history_event_filter_type: HistoryEventFilterType::CloseEvent.into(),
            skip_archival: true,
            ..Default::default()
        };
        loop {
            match self.long_poll(WorkflowService::get_workflow_execution_history, request.clone()).await {
                Ok(page) if page.history.as_ref().is_some_and(|history| !history.events.is_empty()) => return,
                Ok(_) => {}
                Err(_) => sleep(MIN_POLL_INTERVAL * 2).await,
            }
        }
    }

    /// Reads a run with its output and its report, if it has them.
    pub async fn read(&self, run: RunExecution, keyring: &Keyring) -> Result<RunRecord, StoreError> {
        let summary = run.summary(keyring);
        let actions = run.actions;
        let Some(before_event) = run.memo.concluded_before else {
            return Ok(RunRecord { summary, output: None, attachment: None, report: None, actions });
        };
        let RunOutcome { mut output, mut attachment, mut report, .. } =
            self.read_outcome(run.execution, before_event).await?;
        for text in [&mut output, &mut attachment, &mut report].into_iter().flatten() {
            keyring
                .open(summary.id, text)
                .map_err(|error| unreadable_run(format!("the result of run {}: {error}", summary.id)))?;
        }
        Ok(RunRecord { summary, output, attachment, report, actions })
    }

    /// Reads the history backwards, to the last activity that completed with an outcome by `before_event`.
    async fn read_outcome(
        &self,
        execution: WorkflowExecution,
        before_event: u32,
    ) -> Result<RunOutcome, StoreError> {
        let mut request = GetWorkflowExecutionHistoryReverseRequest {
            namespace: self.namespace(),
            execution: Some(execution),
            maximum_page_size: 4,
            next_page_token: Vec::new(),
        };
        loop {
            let page =
                self.call(WorkflowService::get_workflow_execution_history_reverse, request.clone()).await;
            let page = page.map_err(|status| self.store_error(status))?;
            let events = page.history.unwrap_or_default().events;
            for event in events.into_iter().filter(|event| event.event_id <= before_event.into()) {
                if let Some(Attributes::ActivityTaskCompletedEventAttributes(completed)) = event.attributes
                    && completed.result.is_some()
                    && let ActivityResult::Done { outcome: Some(outcome), .. } =
                        format::read_first(completed.result.as_ref()).map_err(unreadable_run)?
                {
                    return Ok(*outcome);
                }
            }
            if page.next_page_token.is_empty() {
                return Err(unreadable_run("its history has no conclusion"));
            }
            request.next_page_token = page.next_page_token;
        }
    }

    /// Tells a run that has no key not to begin, through any outage. The call that starts it may still be on its way.
    pub async fn withdraw(&self, id: RunId) {
        let execution = latest_execution(format::workflow_id(&self.address.task_queue, id));
        let started_by = Instant::now() + CALL_TIMEOUT;
        let mut interval = MIN_POLL_INTERVAL / 8;
        loop {
            self.until_healthy().await;
            let is_last_try = Instant::now() >= started_by;
            match self.notify(execution.clone(), "withdraw").await {
                Ok(true) => return,
                Ok(false) if is_last_try => return,
                Ok(false) | Err(_) => sleep(interval).await,
            }
            interval = MAX_POLL_INTERVAL.min(interval * 4);
        }
    }
}

pub(super) fn still_continuing() -> StoreError {
    unavailable("the run cannot be reached just now", "it is continuing as new")
}
