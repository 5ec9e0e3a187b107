//! Writes a query for runs as a condition of Temporal's search.
//!
//! No text of a user's stands in a condition. A flow's name is escaped, a key and a request id are hashed, and the start of
//! an id is hexadecimal digits.

use std::time::{SystemTime, UNIX_EPOCH};

use stepweave_durable::RunStatus;
use stepweave_durable::unstable::backend::{ListRequest, RESUMABLE_STATUSES};
use temporalio_client::tonic::Status;

use super::TemporalClient;
use crate::format::{
    FLOW_ATTRIBUTE, KEY_ATTRIBUTE, LATEST_TIME, REQUEST_ATTRIBUTE, RunMemo, STATUS_ATTRIBUTE,
    SUBMITTED_ATTRIBUTE, WAKE_ATTRIBUTE, lookup_hash, micros, tag, timestamp,
};

pub const IS_OPEN: &str = "ExecutionStatus = 'Running'";
/// A workflow that was ended through Temporal itself never updates its status attribute. Its run counts as discarded.
const WAS_TERMINATED: &str = "ExecutionStatus IN ('Terminated', 'TimedOut')";
/// How many digits of a run's id are in its workflow's id.
const WORKFLOW_DIGITS: usize = 16;

impl TemporalClient {
    /// The condition of a query, which is empty if that matches every run.
    pub(super) async fn condition_of(&self, request: &ListRequest) -> Result<String, Status> {
        let mut terms = Vec::new();
        terms.extend(request.flow.as_deref().map(of_flow));
        terms.extend(request.status.map(has_status));
        terms.extend(request.since.map(submitted_since));
        terms.extend(request.until.map(submitted_before));
        terms.extend(request.due_by.map(is_due_by));
        terms.extend(request.request_id.as_deref().map(has_request_id));
        if let Some(digits) = &request.id_prefix {
            terms.push(self.id_begins_with(digits).await?);
        }
        if let Some(key) = &request.key {
            terms.push(self.has_key(key, &terms).await?);
        }
        if let Some(text) = &request.search {
            let mut any = vec![self.has_key(text, &terms).await?, has_request_id(text)];
            if let Some(digits) = request.searched_id_prefix() {
                any.push(self.id_begins_with(&digits).await?);
            }
            terms.push(format!("({})", any.join(" OR ")));
        }
        Ok(terms.join(" AND "))
    }

    async fn id_begins_with(&self, digits: &str) -> Result<String, Status> {
        let task_queue = &self.address.task_queue;
        // A range uses the index in every database, which `STARTS_WITH` does not.
        let range = format!(
            "WorkflowId BETWEEN '{task_queue}/{digits:0<WORKFLOW_DIGITS$.WORKFLOW_DIGITS$}' \
             AND '{task_queue}/{digits:f<WORKFLOW_DIGITS$.WORKFLOW_DIGITS$}'"
        );
        if digits.len() <= WORKFLOW_DIGITS {
            return Ok(range);
        }
        // Runs that have had the same key differ only in the rest of their ids.
        let found = self.executions_where(&range, |run| run.id.to_string().starts_with(digits)).await?;
        Ok(found.unwrap_or_else(|| "RunId = 'none'".into()))
    }

    /// A run that ended under version 1 has its key only in its memo. Those that meet the `other` terms are read.
    async fn has_key(&self, key: &str, other: &[String]) -> Result<String, Status> {
        let indexed = format!("{KEY_ATTRIBUTE} = '{}'", lookup_hash(key));
        let unindexed = [other, &[is_unindexed()]].concat().join(" AND ");
        Ok(match self.executions_where(&unindexed, |run| run.key.as_deref() == Some(key)).await? {
            Some(found) => format!("({indexed} OR {found})"),
            None => indexed,
        })
    }

    /// A term that names the executions which meet `condition` and whose memos match, if there are any.
    async fn executions_where(
        &self,
        condition: &str,
        matches: impl Fn(&RunMemo) -> bool,
    ) -> Result<Option<String>, Status> {
        let found = self.scan(condition, matches).await?;
        let ids = Vec::from_iter(found.iter().map(|execution| format!("'{}'", tag(&execution.run_id))));
        Ok((!ids.is_empty()).then(|| format!("RunId IN ({})", ids.join(", "))))
    }
}

pub fn of_flow(flow: &str) -> String {
    format!("{FLOW_ATTRIBUTE} = '{}'", tag(flow))
}

pub fn has_status(status: RunStatus) -> String {
    let has_status = format!("{STATUS_ATTRIBUTE} = '{status}'");
    if RESUMABLE_STATUSES.contains(&status) {
        format!("{has_status} AND {IS_OPEN}")
    } else if status == RunStatus::Discarded {
        format!("({has_status} OR {WAS_TERMINATED})")
    } else {
        has_status
    }
}

pub fn is_due_by(time: SystemTime) -> String {
    // A run that waits with no time has the latest one.
    let time = timestamp(micros(time).min(LATEST_TIME - 1_000_000));
    format!("{} AND {WAKE_ATTRIBUTE} <= '{time}'", has_status(RunStatus::Waiting))
}

/// Matches the runs that version 1 began, and that have not been given the attributes which it lacked.
pub fn is_unindexed() -> String {
    format!("{KEY_ATTRIBUTE} IS NULL")
}

fn has_request_id(id: &str) -> String {
    format!("{REQUEST_ATTRIBUTE} = '{}'", lookup_hash(id))
}

fn submitted_since(time: SystemTime) -> String {
    let micros = micros_rounded_up(time);
    let submitted = format!("({SUBMITTED_ATTRIBUTE} IS NULL OR {SUBMITTED_ATTRIBUTE} >= {micros})");
    format!("StartTime >= '{}' AND {submitted}", timestamp(micros))
}

fn submitted_before(time: SystemTime) -> String {
    let micros = micros_rounded_up(time);
    format!("(StartTime < '{}' OR {SUBMITTED_ATTRIBUTE} < {micros})", timestamp(micros))
}

/// A run's times are whole microseconds, so a bound between two of them is as good as the next.
fn micros_rounded_up(time: SystemTime) -> u64 {
    let micros = time.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_nanos().div_ceil(1000));
    micros.min(LATEST_TIME.into()) as u64
}
