//! Queries for lists of runs, and the pages that answer them.

use std::time::SystemTime;

use crate::error::StoreError;
use crate::status::RunStatus;
use crate::stored::RunSummary;

const DEFAULT_LIMIT: usize = 50;
const MAX_LIMIT: usize = 1000;
const ID_DIGITS: usize = 32;
/// A search for a shorter text, such as the order number 12, would find many runs by their ids alone.
const MIN_SEARCHED_DIGITS: usize = 4;

/// Which runs to [list](crate::Store::list) or [count](crate::Store::count). A run must meet every condition. By default,
/// a list has the newest 50.
#[derive(Debug, Clone)]
#[must_use]
pub struct Query(pub(crate) ListRequest);

/// The contents of a [`Query`], as a backend sees them.
#[derive(Debug, Clone)]
pub struct ListRequest {
    /// Matches only runs of this flow.
    pub flow: Option<String>,
    /// Matches only runs with this status.
    pub status: Option<RunStatus>,
    /// Matches only runs that hold this key or have given it up, whoever their caller is.
    pub key: Option<String>,
    /// Matches only runs with this request id.
    pub request_id: Option<String>,
    /// Matches only runs whose id begins with this. It is 1 to 32 hexadecimal digits, in lower case.
    pub id_prefix: Option<String>,
    /// Matches only runs that have this as their key or request id, or whose id begins with
    /// [`searched_id_prefix`](Self::searched_id_prefix).
    pub search: Option<String>,
    /// Matches only runs that were submitted at this time or later.
    pub since: Option<SystemTime>,
    /// Matches only runs that were submitted before this time.
    pub until: Option<SystemTime>,
    /// Matches only waiting runs that wake at this time or earlier.
    pub due_by: Option<SystemTime>,
    /// How many runs the page holds. It is at least 1.
    pub limit: usize,
    /// The cursor of the previous page. It comes from a client, so it may be anything.
    pub after: Option<String>,
}

impl ListRequest {
    /// The text of `search` in lower case, if it is also to be looked for at the start of ids.
    pub fn searched_id_prefix(&self) -> Option<String> {
        let text =
            self.search.as_ref().filter(|text| text.len() >= MIN_SEARCHED_DIGITS && can_begin_id(text));
        text.map(|text| text.to_ascii_lowercase())
    }
}

fn can_begin_id(text: &str) -> bool {
    (1..=ID_DIGITS).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

impl Query {
    /// Matches runs of any flow and status.
    pub fn new() -> Self {
        Self(ListRequest {
            flow: None,
            status: None,
            key: None,
            request_id: None,
            id_prefix: None,
            search: None,
            since: None,
            until: None,
            due_by: None,
            limit: DEFAULT_LIMIT,
            after: None,
        })
    }

    /// Matches only runs of this flow.
    pub fn flow(mut self, name: impl Into<String>) -> Self {
        self.0.flow = Some(name.into());
        self
    }

    /// Matches only runs with this status.
    pub fn status(mut self, status: RunStatus) -> Self {
        self.0.status = Some(status);
        self
    }

    /// Matches only runs that were submitted with this [key](crate::Submit::key), by any caller. That includes a run
    /// which has given the key up.
    pub fn key(mut self, key: impl Into<String>) -> Self {
        self.0.key = Some(key.into());
        self
    }

    /// Matches only runs that were submitted with this [request id](crate::Submit::request_id). A run that was given
    /// none is found by its trace id, which its calls send as their request id.
    ///
    /// On SQLite, a run is also found by the request ids of the first 32 requests that repeated its key.
    pub fn request_id(mut self, id: impl Into<String>) -> Self {
        self.0.request_id = Some(id.into());
        self
    }

    /// Matches only runs whose id begins with these hexadecimal digits, in either case. A query with any other text is
    /// refused.
    pub fn id_prefix(mut self, digits: impl Into<String>) -> Self {
        self.0.id_prefix = Some(digits.into().to_ascii_lowercase());
        self
    }

    /// Matches only runs that have this text as their [key](Self::key), their [request id](Self::request_id), or the
    /// first four or more [digits of their id](Self::id_prefix).
    pub fn search(mut self, text: impl Into<String>) -> Self {
        self.0.search = Some(text.into());
        self
    }

    /// Matches only runs that were submitted at this time or later.
    pub fn since(mut self, time: SystemTime) -> Self {
        self.0.since = Some(time);
        self
    }

    /// Matches only runs that were submitted before this time.
    pub fn until(mut self, time: SystemTime) -> Self {
        self.0.until = Some(time);
        self
    }

    /// Matches only [waiting](RunStatus::Waiting) runs that are to [wake](crate::Waiting::until) at this time or
    /// earlier. With a time in the past, those are the runs that are late.
    pub fn due_by(mut self, time: SystemTime) -> Self {
        self.0.due_by = Some(time);
        self
    }

    /// How many runs a page holds. It is clamped to between 1 and 1,000.
    pub fn limit(mut self, runs: usize) -> Self {
        self.0.limit = runs.clamp(1, MAX_LIMIT);
        self
    }

    /// Continues from a page's [`next`](Page::next).
    pub fn after(mut self, cursor: impl Into<String>) -> Self {
        self.0.after = Some(cursor.into());
        self
    }

    pub(crate) fn into_request(self) -> Result<ListRequest, StoreError> {
        if self.0.id_prefix.as_deref().is_some_and(|digits| !can_begin_id(digits)) {
            return Err(StoreError::invalid(format!(
                "the start of a run's id must be 1 to {ID_DIGITS} hexadecimal digits"
            )));
        }
        Ok(self.0)
    }
}

impl Default for Query {
    fn default() -> Self {
        Self::new()
    }
}

/// One page of runs, newest first.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Page {
    /// The runs on this page.
    pub runs: Vec<RunSummary>,
    /// If there are more runs, the cursor to give to [`Query::after`].
    pub next: Option<String>,
}

/// Builds a page, which is `non_exhaustive` and so has no literal outside this crate.
pub fn new_page(runs: Vec<RunSummary>, next: Option<String>) -> Page {
    Page { runs, next }
}
