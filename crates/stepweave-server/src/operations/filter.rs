//! The filters over stored runs, as a URL's query has them.

use stepweave_durable::unstable::host::{RUN_STATUSES, now};
use stepweave_durable::{Query, RunStatus, Store};

use super::time::{InvalidTime, parse_time};

/// The filters as they were given. A run must match them all.
#[derive(Debug, Default, Clone)]
pub struct RunFilter {
    pub flow: Option<String>,
    pub status: Option<String>,
    pub key: Option<String>,
    pub request_id: Option<String>,
    /// The first digits of an id.
    pub id: Option<String>,
    /// A key, a request id, or the first digits of an id.
    pub q: Option<String>,
    pub since: Option<String>,
    pub until: Option<String>,
    pub due_by: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum FilterError {
    #[error("`{0}` is empty")]
    Empty(&'static str),
    #[error("`status` must be one of {}", RUN_STATUSES.map(RunStatus::as_str).join(", "))]
    Status,
    #[error("`{0}` is not a time: {1}")]
    Time(&'static str, InvalidTime),
}

impl RunFilter {
    /// The names of the filters, in the order of the fields.
    pub const NAMES: [&'static str; 9] =
        ["flow", "status", "key", "request_id", "id", "q", "since", "until", "due_by"];

    /// Asks for each filter by its name.
    pub fn from_lookup(value_of: impl FnMut(&'static str) -> Option<String>) -> Self {
        let [flow, status, key, request_id, id, q, since, until, due_by] = Self::NAMES.map(value_of);
        Self { flow, status, key, request_id, id, q, since, until, due_by }
    }

    /// The name and the value of each filter that is set.
    pub fn pairs(&self) -> Vec<(&'static str, &str)> {
        let Self { flow, status, key, request_id, id, q, since, until, due_by } = self;
        let all = Self::NAMES.into_iter().zip([flow, status, key, request_id, id, q, since, until, due_by]);
        all.filter_map(|(name, value)| Some((name, value.as_deref()?))).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.pairs().is_empty()
    }

    /// An age counts back from the store's present.
    pub fn query(&self, store: &Store) -> Result<Query, FilterError> {
        let mut query = Query::new();
        for (name, value) in self.pairs() {
            let time = || parse_time(value, now(store)).map_err(|error| FilterError::Time(name, error));
            query = match name {
                "flow" => query.flow(value),
                // An empty value is most likely a script's unset variable, which must not widen an action.
                _ if value.is_empty() => return Err(FilterError::Empty(name)),
                "status" => {
                    let status = RUN_STATUSES.into_iter().find(|status| status.as_str() == value);
                    query.status(status.ok_or(FilterError::Status)?)
                }
                "key" => query.key(value),
                "request_id" => query.request_id(value),
                "id" => query.id_prefix(value),
                "q" => query.search(value),
                "since" => query.since(time()?),
                "until" => query.until(time()?),
                "due_by" => query.due_by(time()?),
                _ => unreachable!("`pairs` gives only the names above"),
            };
        }
        Ok(query)
    }
}
