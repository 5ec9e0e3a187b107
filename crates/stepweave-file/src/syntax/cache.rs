//! Reads a step's `cache`.

use std::time::Duration;

use super::{StepDefinition, keys};
use crate::reader::{KeySpec, Reader, Shape, Table, has_key, key, key_names};
use crate::yaml::{Entry, NodeKind};

pub(super) const CACHE: &[KeySpec] = &[
    key("ttl", Shape::Duration, "For how long a reply is used in place of a call. With `0s`, not at all."),
    key(
        "stale",
        Shape::Duration,
        "For how much longer it stands in if the step fails, which degrades the step.",
    ),
];

/// The keys of a step or a service that have no bearing on a call's value, or none beyond the request that they make.
/// Any other is part of the cache's key, so a connector's new key is safe by default.
const NOT_IN_KEY: &str = "service query headers body form multipart forward_headers pass_status \
    description timeout retry pool breaker idempotent";

#[derive(Debug)]
pub(crate) struct CacheSettings {
    pub ttl: Duration,
    pub stale: Duration,
    /// The settings that say where the call goes and how its reply is read, as they are written.
    pub call_settings: Vec<String>,
}

impl Reader<'_> {
    /// Reads the `cache` in the `table` of `step`.
    pub(super) fn cache(&mut self, step: &StepDefinition, table: Table<'_>) -> Option<CacheSettings> {
        let entry = table.get("cache")?;
        let (ttl, stale) = self.cache_times(entry)?;
        let Some(call) = step.action.connector_call() else {
            self.error(entry.key_span, "only a call to a backend, such as a `get`, can have a `cache`").help(
                "for a `flow`, put it on the reads inside; for a `call`, the function can keep its own",
            );
            return None;
        };
        if call.is_write() {
            self.error(
                entry.key_span,
                format!("only reads can be cached, and this {} writes", call.definition().verb()),
            )
            .help("if it changes nothing, add `read_only: true`");
        } else if step.repeat.as_ref().is_some_and(|repeat| repeat.is_poll.unwrap_or(!repeat.every.is_zero()))
        {
            self.error(entry.key_span, "a loop that polls would get its first reply again from a `cache`")
                .help("if each round asks for another page, add `poll: false` to `repeat`");
        }
        let of_service =
            match call.service().and_then(|service| service.settings.as_ref()).map(|node| &node.kind) {
                Some(NodeKind::Map(entries)) => &entries[..],
                _ => &[],
            };
        let of_step = table.0.iter().filter(|entry| has_key(&keys::ACTION_OPTIONS, &entry.key));
        let mut call_settings = written("step", of_step);
        call_settings.extend(written("service", of_service.iter()));
        Some(CacheSettings { ttl, stale, call_settings })
    }

    fn cache_times(&mut self, entry: &Entry) -> Option<(Duration, Duration)> {
        if !matches!(entry.node.kind, NodeKind::Map(_)) {
            return Some((self.duration_or_zero(Some(entry))?.value, Duration::ZERO));
        }
        let table = self.table(entry, key_names(CACHE));
        let [ttl, stale] = ["ttl", "stale"].map(|key| self.duration_or_zero(table.get(key)));
        if table.get("ttl").is_none() {
            self.error(entry.key_span, "`cache` needs a `ttl`").help("write `ttl: 0s` to call every time");
        }
        Some((ttl?.value, stale.map_or(Duration::ZERO, |stale| stale.value)))
    }
}

fn written<'a>(owner: &str, entries: impl Iterator<Item = &'a Entry>) -> Vec<String> {
    let entries = entries.filter(|entry| !NOT_IN_KEY.split_whitespace().any(|key| key == &*entry.key));
    let mut written =
        Vec::from_iter(entries.map(|entry| format!("{owner}.{}: {}", entry.key, entry.node.to_value())));
    written.sort();
    written
}
