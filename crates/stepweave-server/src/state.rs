//! The state that the handlers of both addresses share.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use stepweave::{MemoryBudget, Report, RunId};
use stepweave_durable::unstable::host::public_message;
use stepweave_durable::{Store, StoreError, StoredRun};
use tokio_util::sync::CancellationToken;

use crate::activity::Activity;
use crate::admission::Admission;
use crate::catalog::LiveCatalog;
use crate::origins::AllowedOrigins;
use crate::token::Token;

pub type RenderMetrics = Box<dyn Fn() -> String + Send + Sync>;

#[derive(Clone, Copy)]
pub struct Limits {
    pub requests: usize,
    pub body_size: usize,
    pub read_timeout: Duration,
}

pub struct ServerState {
    pub catalog: LiveCatalog,
    pub store: Store,
    pub activity: Arc<Activity>,
    pub admission: Admission,
    pub limits: Limits,
    pub memory: MemoryBudget,
    pub token: Option<Token>,
    pub admin_token: Option<Token>,
    pub origins: AllowedOrigins,
    pub metrics: Option<RenderMetrics>,
    pub address: SocketAddr,
    pub admin_address: SocketAddr,
    /// Cancelled when the server wants no more traffic. The readiness check fails from then on.
    pub withdrawn: CancellationToken,
    /// Cancelled when a shutdown's grace period is over. This cancels the runs that are in memory.
    pub grace_expired: CancellationToken,
}

pub enum FoundRun {
    Stored(Box<StoredRun>),
    Recent(Arc<Report>),
}

impl FoundRun {
    pub fn report(&self) -> Option<&Report> {
        match self {
            Self::Stored(run) => run.report(),
            Self::Recent(report) => Some(report),
        }
    }
}

impl ServerState {
    /// Looks in the store first, since a stuck run may have been retried after its recent report was made.
    pub async fn find_run(&self, id: RunId) -> Result<FoundRun, StoreError> {
        match self.store.get(id).await {
            Ok(run) => Ok(FoundRun::Stored(Box::new(run))),
            Err(error) => self.activity.find(id).map(FoundRun::Recent).ok_or(error),
        }
    }

    pub async fn readiness(&self) -> Result<(), NotReady> {
        if self.withdrawn.is_cancelled() {
            return Err(NotReady { summary: "shutting down", reason: "the server is shutting down".into() });
        }
        let health = self.store.health().await;
        health.map_err(|error| NotReady { summary: public_message(&error), reason: error.to_string() })
    }
}

pub struct NotReady {
    /// A few words that name no file and no address, so anyone may see them.
    pub summary: &'static str,
    /// The whole reason, for operators.
    pub reason: String,
}
