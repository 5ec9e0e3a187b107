//! The admin API's routes for stored runs, and what they answer.

use reqwest::{Method, RequestBuilder};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use stepweave::{Report, RunId, RunProgress};
use stepweave_draw::text::is_unprintable;
use stepweave_durable::{ActionKind, ActionRecord, RunStatus};

use crate::admin_client::AdminClient;
use crate::args::{AdminArgs, DEFAULT_ADMIN, FilterArgs};
use crate::env;
use crate::exit::CommandError;

#[derive(Deserialize)]
pub struct Page {
    pub runs: Vec<StoredRun>,
    pub next: Option<String>,
    /// How many runs match, on all pages.
    pub count: usize,
}

/// A list has only the fields up to `waiting`.
#[derive(Deserialize)]
pub struct StoredRun {
    pub id: RunId,
    pub flow: String,
    pub status: RunStatus,
    pub key: Option<String>,
    pub request_id: Option<String>,
    pub submitted_at: String,
    pub ended_at: Option<String>,
    pub error: Option<RunError>,
    pub waiting: Option<Waiting>,
    pub progress: Option<RunProgress>,
    pub incomplete: Option<String>,
    #[serde(default)]
    pub actions: Vec<ActionRecord>,
    #[serde(default)]
    pub possible_actions: Vec<ActionKind>,
    pub report: Option<Report>,
}

impl StoredRun {
    /// Whether the run goes on, or has succeeded, as if it had not been cancelled.
    pub fn has_outrun_cancellation(&self) -> bool {
        let is_going_on = |progress: &RunProgress| {
            progress.is_past_commit && progress.cancellation.is_none() && !self.status.has_ended()
        };
        let mut of_this_try = self.actions.iter().rev().take_while(|action| !action.began_try);
        of_this_try.any(|action| action.kind == ActionKind::Cancel)
            && (matches!(self.status, RunStatus::Succeeded | RunStatus::Degraded)
                || self.progress.as_ref().is_some_and(is_going_on))
    }
}

#[derive(Deserialize)]
pub struct RunError {
    pub message: String,
}

#[derive(Deserialize)]
pub struct Waiting {
    pub until: Option<String>,
    pub signals: Vec<String>,
}

impl Waiting {
    /// Whether the run's time to wake has come, so that it needs only a slot.
    pub fn is_due(&self) -> bool {
        let until = self.until.as_deref().and_then(|until| humantime::parse_rfc3339(until).ok());
        until.is_some_and(|until| until.elapsed().is_ok())
    }
}

pub struct Api {
    client: AdminClient,
    /// Whether results are printed as JSON.
    pub wants_json: bool,
    /// The `--admin` that another command needs to reach the same server, if any.
    address: Option<String>,
}

impl Api {
    pub fn new(AdminArgs { admin, json }: &AdminArgs) -> Result<Self, CommandError> {
        let default = env::setting("STEPWEAVE_ADMIN").unwrap_or_else(|| DEFAULT_ADMIN.into());
        let address = (*admin != default).then(|| admin.clone());
        Ok(Self { client: AdminClient::new(admin)?, wants_json: *json, address })
    }

    /// A request for `/api/stored` with `rest` after it.
    pub fn request(&self, method: Method, rest: &str) -> RequestBuilder {
        self.client.request(method, &format!("api/stored{rest}"))
    }

    pub async fn send(&self, request: RequestBuilder) -> Result<String, CommandError> {
        self.client.send(request).await
    }

    /// Returns the answer, both parsed and as it came.
    pub async fn fetch<T: DeserializeOwned>(
        &self,
        request: RequestBuilder,
    ) -> Result<(T, String), CommandError> {
        let text = self.client.send(request).await?;
        Ok((self.client.parse(&text)?, text))
    }

    pub async fn run(&self, id: RunId) -> Result<(StoredRun, String), CommandError> {
        self.fetch(self.request(Method::GET, &format!("/{id}"))).await
    }

    pub async fn list(
        &self,
        filter: &FilterArgs,
        limit: u16,
        after: Option<&str>,
    ) -> Result<(Page, String), CommandError> {
        let request = self.request(Method::GET, "").query(filter).query(&[("limit", limit)]);
        self.fetch(request.query(&[("after", after)])).await
    }

    /// A `runs` command for the operator to copy.
    pub fn command(&self, arguments: &str) -> String {
        let admin =
            self.address.as_deref().map(|address| format!(" --admin {}", shell_word(address, "ADDR")));
        format!("stepweave runs {arguments}{}", admin.unwrap_or_default())
    }
}

/// Quotes text for a shell. Text that could not be copied from a terminal, or would pass for a flag, gives `placeholder`.
pub fn shell_word(text: &str, placeholder: &str) -> String {
    if text.is_empty() || text.starts_with('-') || text.contains(is_unprintable) {
        placeholder.into()
    } else if text.chars().all(|character| character.is_alphanumeric() || "-_./:".contains(character)) {
        text.into()
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}
