//! Lists and counts runs through Temporal's search. Its index lags a little behind the workflows, and is rate-limited.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use stepweave_durable::unstable::backend::errors::bad_cursor;
use stepweave_durable::unstable::backend::{ListRequest, RESUMABLE_STATUSES, new_page};
use stepweave_durable::{Page, RunStatus, StoreError};
use temporalio_client::grpc::WorkflowService;
use temporalio_client::tonic::{Code, Status};
use temporalio_common::protos::temporal::api::workflowservice::v1::{
    CountWorkflowExecutionsRequest, ListWorkflowExecutionsRequest,
};

use super::{RunExecution, TemporalClient};
use crate::format::{FLOW_ATTRIBUTE, STATUS_ATTRIBUTE, WORKFLOW, tag};
use crate::seal::Keyring;

const IS_OPEN: &str = "ExecutionStatus = 'Running'";
/// A run that has continued as new leaves its earlier executions in the index.
const IS_LATEST: &str = "ExecutionStatus != 'ContinuedAsNew'";
/// A workflow that was ended through Temporal itself never updates its status attribute. Its run counts as discarded.
const WAS_TERMINATED: &str = "ExecutionStatus IN ('Terminated', 'TimedOut')";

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
        let condition = condition(request.flow.as_deref(), request.status);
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

    pub async fn count_runs(&self, flow: &str, status: RunStatus) -> Result<usize, Status> {
        self.count(self.within_store(&condition(Some(flow), Some(status)))).await
    }

    /// Finds a flow that has an open run and is not among `excluded`.
    pub async fn find_open_flow(&self, excluded: &[String]) -> Result<Option<String>, Status> {
        let mut condition = IS_OPEN.to_owned();
        for flow in excluded {
            condition += &format!(" AND {FLOW_ATTRIBUTE} != '{}'", tag(flow));
        }
        let page = self.search(&condition, 1, Vec::new()).await?;
        Ok(page.runs.into_iter().next().map(|run| run.memo.flow))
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
        let page = self.call(WorkflowService::list_workflow_executions, request).await?;
        let runs =
            page.executions.into_iter().filter_map(|info| RunExecution::from_info(info).ok()).collect();
        Ok(SearchPage { runs, next_token: page.next_page_token })
    }

    pub(super) async fn count(&self, query: String) -> Result<usize, Status> {
        let request = CountWorkflowExecutionsRequest { namespace: self.namespace(), query };
        let response = self.call(WorkflowService::count_workflow_executions, request).await?;
        Ok(response.count.try_into().unwrap_or(0))
    }

    /// Narrows a condition, which may be empty, to the workflows of this store.
    fn within_store(&self, condition: &str) -> String {
        let and = if condition.is_empty() { "" } else { " AND " };
        let task_queue = &self.address.task_queue;
        format!("WorkflowType = '{WORKFLOW}' AND TaskQueue = '{task_queue}' AND {IS_LATEST}{and}{condition}")
    }
}

fn condition(flow: Option<&str>, status: Option<RunStatus>) -> String {
    let mut terms = Vec::new();
    if let Some(flow) = flow {
        terms.push(format!("{FLOW_ATTRIBUTE} = '{}'", tag(flow)));
    }
    if let Some(status) = status {
        let has_status = format!("{STATUS_ATTRIBUTE} = '{status}'");
        terms.push(if RESUMABLE_STATUSES.contains(&status) {
            format!("{has_status} AND {IS_OPEN}")
        } else if status == RunStatus::Discarded {
            format!("({has_status} OR {WAS_TERMINATED})")
        } else {
            has_status
        });
    }
    terms.join(" AND ")
}
