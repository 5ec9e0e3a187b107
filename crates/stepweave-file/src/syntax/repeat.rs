//! The settings of a step with `repeat`.

use std::time::Duration;

use stepweave_expr::{Template, VisibleNames};

use super::keys;
use crate::reader::{Reader, key_names};
use crate::yaml::Entry;

/// The limit for a `repeat` that keeps every round. One that keeps only the last has none, as it does not grow.
const DEFAULT_MAX_ROUNDS: u32 = 1000;

#[derive(Debug)]
pub(crate) struct Repeat {
    pub condition: Template,
    /// `None` allows as many rounds as the time limit does.
    pub max: Option<u32>,
    /// Whether `max` is the default, and not the file's own.
    pub has_default_max: bool,
    pub every: Duration,
    pub keeps_last: bool,
    /// The file's `poll`, which says whether it means to send the same request again.
    pub is_poll: Option<bool>,
}

impl Reader<'_> {
    pub(super) fn repeat(&mut self, entry: &Entry, names: VisibleNames<'_>) -> Option<Repeat> {
        let table = self.table(entry, key_names(keys::REPEAT));
        if table.get("while").is_none() {
            self.error(entry.key_span, "`repeat` needs a `while`")
                .help("as in `while: ${previous.next != null}`");
        }
        let keeps_last =
            table.get("keep").and_then(|keep| self.word(keep, keys::KEEP, "choice")) == Some("last");
        let max = match table.get("max") {
            Some(max) if max.node.text() == Some("unlimited") => None,
            None if keeps_last => None,
            max => Some(self.count(max, 1).unwrap_or(DEFAULT_MAX_ROUNDS)),
        };
        let every = self.duration_or_zero(table.get("every")).map_or(Duration::ZERO, |every| every.value);
        let is_poll = self.flag(table.get("poll"));
        Some(Repeat {
            condition: self.condition(table.get("while"), names)?,
            max,
            has_default_max: table.get("max").is_none(),
            every,
            keeps_last,
            is_poll,
        })
    }
}
