//! Lists and counts runs through Temporal's search. Its index lags a little behind the workflows, and is rate-limited.

use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use stepweave_durable::unstable::backend::errors::bad_cursor;
use stepweave_durable::unstable::backend::{ListRequest, new_page};
use stepweave_durable::{Page, RunStatus, StoreError};
use temporalio_client::grpc::WorkflowService;
use temporalio_client::tonic::{Code, Status};
use temporalio_common::protos::temporal::api::common::v1::WorkflowExecution;
use temporalio_common::protos::temporal::api::workflowservice::v1::{
    CountWorkflowExecutionsRequest, ListWorkflowExecutionsRequest,
};
use tokio::time::sleep;

use super::conditions::{IS_OPEN, has_status, is_due_by, is_unindexed, of_flow};
use super::{CALL_TIMEOUT, RunExecution, TemporalClient};
use crate::format::{FLOW_ATTRIBUTE, RunMemo, WORKFLOW, tag, time_of};
use crate::seal::Keyring;

/// A run that has continued as new leaves its earlier executions in the index.
const IS_LATEST: &str = "ExecutionStatus != 'ContinuedAsNew'";
const LARGEST_PAGE: usize = 1000;
/// A scan reads the memos of at most this many pages.
const MAX_SCANNED_PAGES: usize = 10;
/// How long a search is made again while the namespace is at its limit of searches.
const BUSY_TIMEOUT: Duration = Duration::from_secs(3);
const FIRST_INDEXING_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_INDEXING_PAUSE: Duration = Duration::from_secs(3600);

pub(super) struct SearchPage {
    pub runs: Vec<RunExecution>,
    /// Empty if there are no more pages.
    pub next_token: Vec<u8>,
}

impl TemporalClient {
    /// A cursor is Temporal's page token, in base64.
    pub async fn list(&self, request: ListRequest, keyring: &Keyring) -> Result<Page, StoreError> {
        let token = match &request.after {
            Some(cursor) => BASE64_URL_SAFE_NO_PAD.decode(cursor).map_err(|_| bad_cursor())?,
            None => Vec::new(),
        };
        let condition = self.condition_of(&request).await.map_err(|status| self.store_error(status))?;
        let to_error = |status: Status| match status.code() {
            Code::InvalidArgument if request.after.is_some() => bad_cursor(),
            _ => self.store_error(status),
        };
        let page = self.search(&condition, request.limit, token).await.map_err(to_error)?;
        // A full page comes with a token even when it is the last, so only another search can tell.
        let has_more = !page.next_token.is_empty()
            && !self.search(&condition, 1, page.next_token.clone()).await.map_err(to_error)?.runs.is_empty();
        let next = has_more.then(|| BASE64_URL_SAFE_NO_PAD.encode(page.next_token));
        Ok(new_page(page.runs.iter().map(|run| run.summary(keyring)).collect(), next))
    }

    pub async fn count_matching(&self, request: ListRequest) -> Result<usize, Status> {
        self.count(self.within_store(&self.condition_of(&request).await?)).await
    }

    pub async fn count_runs(&self, flow: &str, status: RunStatus) -> Result<usize, Status> {
        self.count(self.within_store(&format!("{} AND {}", of_flow(flow), has_status(status)))).await
    }

    /// For how long the flow's most overdue waiting run has been due.
    ///
    /// A search cannot be sorted. So if more than a page of runs are late, this looks for ones that are twice as late as the
    /// latest so far, and the answer is at least half of the truth.
    pub async fn timer_lateness(&self, flow: &str) -> Result<Duration, Status> {
        let now = self.clock.now();
        let mut lateness = Duration::ZERO;
        while let Some(due_by) = now.checked_sub(2 * lateness) {
            let condition = format!("{} AND {}", of_flow(flow), is_due_by(due_by));
            let page = self.search(&condition, LARGEST_PAGE, Vec::new()).await?;
            let earliest = page.runs.iter().filter_map(|run| run.memo.waiting.as_ref()?.until).min();
            let Some(found) = earliest.and_then(|due| now.duration_since(time_of(due)).ok()) else { break };
            let is_last = page.next_token.is_empty() || found <= lateness;
            lateness = lateness.max(found);
            if is_last {
                break;
            }
        }
        Ok(lateness)
    }

    /// Has the open workflows that version 1 started publish their keys and request ids, through any outage.
    ///
    /// One pass is not enough: the index lags, a scan is bounded, and a workflow that has not begun ignores the request.
    pub async fn index_runs_of_version_1(&self) {
        let index = async || {
            let unindexed = self.scan(&format!("{IS_OPEN} AND {}", is_unindexed()), |_| true).await;
            let unindexed = unindexed.map_err(|status| self.store_error(status))?;
            let count = unindexed.len();
            for execution in unindexed {
                self.notify(execution, "index").await?;
            }
            Ok::<_, StoreError>(count)
        };
        let (mut pause, mut found_none_before) = (FIRST_INDEXING_PAUSE, false);
        loop {
            self.until_healthy().await;
            let found_none = matches!(index().await, Ok(0));
            if found_none && found_none_before {
                return;
            }
            found_none_before = found_none;
            sleep(pause).await;
            pause = LONGEST_INDEXING_PAUSE.min(2 * pause);
        }
    }

    /// Finds a flow that has an open run and is not among `excluded`.
    pub async fn find_open_flow(&self, excluded: &[String]) -> Result<Option<String>, Status> {
        // Naming an attribute shows whether the namespace still has it.
        let mut condition = format!("{IS_OPEN} AND {FLOW_ATTRIBUTE} IS NOT NULL");
        for flow in excluded {
            condition += &format!(" AND {FLOW_ATTRIBUTE} != '{}'", tag(flow));
        }
        let page = self.search(&condition, 1, Vec::new()).await;
        if page.as_ref().is_err_and(|status| status.code() == Code::InvalidArgument) {
            self.set_up_again();
        }
        Ok(page?.runs.into_iter().next().map(|run| run.memo.flow))
    }

    /// Reads the memos of the first runs that meet a condition, and gives the executions of those that match.
    pub(super) async fn scan(
        &self,
        condition: &str,
        matches: impl Fn(&RunMemo) -> bool,
    ) -> Result<Vec<WorkflowExecution>, Status> {
        let mut found = Vec::new();
        let mut token = Vec::new();
        for _ in 0..MAX_SCANNED_PAGES {
            let page = self.search(condition, LARGEST_PAGE, token).await?;
            found.extend(page.runs.into_iter().filter(|run| matches(&run.memo)).map(|run| run.execution));
            token = page.next_token;
            if token.is_empty() {
                break;
            }
        }
        Ok(found)
    }

    /// Leaves out any workflow whose memo cannot be read.
    pub(super) async fn search(
        &self,
        condition: &str,
        limit: usize,
        token: Vec<u8>,
    ) -> Result<SearchPage, Status> {
        let request = ListWorkflowExecutionsRequest {
            namespace: self.namespace(),
            query: self.within_store(condition),
            page_size: limit as i32,
            next_page_token: token,
        };
        let call = WorkflowService::list_workflow_executions;
        let page = self.call_when_free(BUSY_TIMEOUT, CALL_TIMEOUT, call, request).await?;
        let runs =
            page.executions.into_iter().filter_map(|info| RunExecution::from_info(info).ok()).collect();
        Ok(SearchPage { runs, next_token: page.next_page_token })
    }

    pub(super) async fn count(&self, query: String) -> Result<usize, Status> {
        let request = CountWorkflowExecutionsRequest { namespace: self.namespace(), query };
        let call = WorkflowService::count_workflow_executions;
        let response = self.call_when_free(BUSY_TIMEOUT, CALL_TIMEOUT, call, request).await?;
        Ok(response.count.try_into().unwrap_or(0))
    }

    /// Narrows a condition, which may be empty, to the workflows of this store.
    fn within_store(&self, condition: &str) -> String {
        let and = if condition.is_empty() { "" } else { " AND " };
        let task_queue = &self.address.task_queue;
        format!("WorkflowType = '{WORKFLOW}' AND TaskQueue = '{task_queue}' AND {IS_LATEST}{and}{condition}")
    }
}
