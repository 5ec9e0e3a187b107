//! Finds the flows that have unfinished runs, whoever submitted them. This process then admits runs of those flows
//! too, and publishes their counts, and how late their timers are, as metrics.

use std::sync::Arc;
use std::time::Duration;

use stepweave_durable::unstable::backend::{RESUMABLE_STATUSES, set_stored_runs, set_timer_lateness};
use stepweave_durable::{RunStatus, StoreError};
use tokio::time::sleep;

use super::{Worker, lock};

const COUNT_INTERVAL: Duration = Duration::from_secs(5);
/// A namespace may be searched only some ten times a second, by all its clients together.
const SEARCH_INTERVAL: Duration = Duration::from_millis(500);

impl Worker {
    pub(super) async fn monitor_run_counts(self: &Arc<Self>) {
        loop {
            self.client.until_healthy().await;
            // After an error the figures stay as they were, and the client logs any outage.
            let _ = self.update_run_counts().await;
            sleep(COUNT_INTERVAL).await;
        }
    }

    async fn update_run_counts(self: &Arc<Self>) -> Result<(), StoreError> {
        let store_error = |status| self.client.store_error(status);
        let mut open_flows = Vec::new();
        while let Some(flow) = self.client.find_open_flow(&open_flows).await.map_err(store_error)?
            && !open_flows.contains(&flow)
        {
            self.flow_queue(&flow);
            open_flows.push(flow);
        }
        let flow_queues = lock(&self.flow_queues).clone();
        for (flow, queue) in flow_queues {
            for status in RESUMABLE_STATUSES {
                let mut runs = 0;
                if open_flows.contains(&flow) {
                    sleep(SEARCH_INTERVAL).await;
                    runs = match status {
                        RunStatus::Queued => queue.recount(&self.client).await?,
                        _ => self.client.count_runs(&flow, status).await.map_err(store_error)?,
                    };
                }
                set_stored_runs(&flow, status, runs);
                if status == RunStatus::Waiting {
                    let mut lateness = Duration::ZERO;
                    if runs > 0 {
                        sleep(SEARCH_INTERVAL).await;
                        lateness = self.client.timer_lateness(&flow).await.map_err(store_error)?;
                    }
                    set_timer_lateness(&flow, lateness);
                }
            }
        }
        Ok(())
    }
}
