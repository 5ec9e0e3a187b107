//! Checks all the time whether Temporal can be used, so that calls can fail fast and pollers can pause in an outage.

use std::sync::atomic::Ordering;
use std::time::Duration;

use stepweave_durable::unstable::backend::errors::{invalid, unavailable};
use stepweave_durable::unstable::host::public_message;
use stepweave_durable::{StoreError, StoreErrorKind};
use temporalio_client::grpc::WorkflowService;
use temporalio_client::tonic::Code;
use temporalio_common::protos::temporal::api::workflowservice::v1::DescribeWorkflowExecutionRequest;
use tokio::time::sleep;

use super::{NO_NAMESPACE, NOT_SET_UP, TemporalClient, latest_execution};
use crate::address::Address;

const CHECK_INTERVAL: Duration = Duration::from_secs(1);
const CHECK_TIMEOUT: Duration = Duration::from_secs(5);

impl TemporalClient {
    /// The result of the latest check.
    pub fn health(&self) -> Result<(), StoreError> {
        self.health.borrow().clone()
    }

    pub async fn until_healthy(&self) {
        let _ = self.health.subscribe().wait_for(Result::is_ok).await;
    }

    pub async fn until_unhealthy(&self) {
        let _ = self.health.subscribe().wait_for(Result::is_err).await;
    }

    pub async fn until_namespace_is_gone(&self) {
        let is_gone = |error: &StoreError| public_message(error) == NO_NAMESPACE;
        let _ = self.health.subscribe().wait_for(|health| health.as_ref().is_err_and(is_gone)).await;
    }

    /// Has the next check look for the search attributes. A namespace that is deleted and made again between two checks
    /// has lost them.
    pub(super) fn set_up_again(&self) {
        self.must_set_up.store(true, Ordering::Relaxed);
    }

    /// The first check. It fails only if a setting is wrong, so that a store can open during an outage.
    pub async fn check_at_open(&self) -> Result<(), StoreError> {
        let health = self.set_up().await;
        match &health {
            Err(error) if error.kind() == StoreErrorKind::Invalid => return health,
            Err(error) if public_message(error) == NO_NAMESPACE => {
                let Address { host, namespace, .. } = &self.address;
                return Err(invalid(format!("Temporal at {host} has no namespace `{namespace}`")));
            }
            Err(error) => log_outage(error),
            Ok(()) => {}
        }
        let _ = self.health.send_replace(health);
        Ok(())
    }

    /// Repeats the check for ever, and logs when an outage begins and ends.
    pub async fn monitor_health(&self) {
        loop {
            sleep(CHECK_INTERVAL).await;
            // After an outage the address may lead to another cluster, or to an empty one, so it is set up again.
            let must_set_up = self.must_set_up.swap(false, Ordering::Relaxed) || self.health().is_err();
            let health = if must_set_up { self.set_up().await } else { self.probe().await };
            let health = health.map_err(|error| match error.kind() {
                StoreErrorKind::Invalid => unavailable(NOT_SET_UP, error),
                _ => error,
            });
            let previous = self.health.send_replace(health.clone());
            match (previous, health) {
                (Ok(()), Err(error)) => log_outage(&error),
                (Err(_), Ok(())) => tracing::warn!(target: "stepweave::store", "Temporal can be used again"),
                _ => {}
            }
        }
    }

    /// Describes a workflow that does not exist, which needs the same connection, credentials, namespace and database as a real call.
    async fn probe(&self) -> Result<(), StoreError> {
        let execution = Some(latest_execution(self.address.task_queue.clone()));
        let request = DescribeWorkflowExecutionRequest { namespace: self.namespace(), execution };
        match self.call_within(CHECK_TIMEOUT, WorkflowService::describe_workflow_execution, request).await {
            Err(status) if !matches!(status.code(), Code::NotFound | Code::ResourceExhausted) => {
                Err(self.store_error(status))
            }
            _ => Ok(()),
        }
    }

    async fn set_up(&self) -> Result<(), StoreError> {
        if self.connection.get().is_none() {
            let connection = self.connect().await?;
            self.connection.get_or_init(|| connection);
        }
        self.probe().await?;
        self.ensure_attributes().await
    }
}

fn log_outage(error: &StoreError) {
    tracing::error!(
        target: "stepweave::store",
        error = error.to_string(),
        "stored runs are refused, and those under way wait for Temporal"
    );
}
