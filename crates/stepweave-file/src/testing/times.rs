//! Reads a test's `started_at`, and its `run`, which stands in for a schedule's tick.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::reader::Reader;
use crate::schedule::Tick;
use crate::syntax::parse_time;
use crate::yaml::{Entry, Node};

/// A run's times are written as text, which works only from 1970 up to this time after it, the year 10000.
const LATEST: Duration = Duration::from_secs(253_402_300_800);
const EXPECTED: &str = "a date and a time from 1970 to 9999, such as `2026-03-01T09:00:00+01:00`";

impl Reader<'_> {
    pub(super) fn time_of_run(&mut self, entry: Option<&Entry>) -> Option<SystemTime> {
        let read = |node: &Node| {
            parse_time(node.text()?).filter(|time| (UNIX_EPOCH..UNIX_EPOCH + LATEST).contains(time))
        };
        Some(self.setting(entry, EXPECTED, read)?.value)
    }

    /// `entries` are those of the file's `run`, and then of the test's own, which replace them.
    pub(super) fn tick(&mut self, entries: &[Entry], started_at: SystemTime) -> Tick {
        self.refuse_unknown(entries, "`run`", ["scheduled_at", "last_success_at"].into_iter());
        let mut time = |key: &str| {
            self.time_of_run(
                entries.iter().rfind(|entry| &*entry.key == key).filter(|entry| !entry.node.is_null()),
            )
        };
        Tick {
            scheduled_at: time("scheduled_at").unwrap_or(started_at),
            last_success_at: time("last_success_at"),
        }
    }
}
