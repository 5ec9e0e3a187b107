//! The signals that a test sends to its run.

use std::time::Duration;

use futures_util::future::{Either, select};
use indexmap::IndexMap;
use stepweave::{Signal, Signals};
use stepweave_expr::{Value, suggest};
use tokio::time::{Instant, sleep_until};

use crate::json::Json;
use crate::reader::Reader;
use crate::syntax::{Definition, can_be_named, describe_name};
use crate::yaml::Entry;

const SIGNAL: [&str; 2] = ["at", "value"];

pub(super) struct TimedSignal {
    name: String,
    /// The time from the run's start.
    at: Duration,
    value: Value,
}

impl Reader<'_> {
    /// Reads signals, and sorts them by time. A later entry replaces one of the same name, and null removes it.
    pub(super) fn timed_signals(&mut self, entries: &[Entry], flow: &Definition) -> Vec<TimedSignal> {
        let by_name: IndexMap<_, _> = entries.iter().map(|entry| (&entry.key, entry)).collect();
        let awaited = flow.awaited_signals();
        let mut signals = Vec::new();
        for (name, entry) in by_name {
            if !awaited.iter().any(|own| can_be_named(own, name)) {
                let known: Vec<_> = awaited.iter().copied().map(describe_name).collect();
                let problem =
                    self.error(entry.key_span, format!("the flow never waits for the signal `{name}`"));
                if !known.is_empty() {
                    problem.help(suggest(name, known.iter().map(String::as_str)));
                }
            }
            if entry.node.is_null() {
                continue;
            }
            let table = self.table(entry, SIGNAL.into_iter());
            signals.push(TimedSignal {
                name: name.to_string(),
                at: self.duration_or_zero(table.get("at")).map(|at| at.value).unwrap_or_default(),
                value: table.get("value").map(|value| value.node.to_value()).unwrap_or_default(),
            });
        }
        signals.sort_by_key(|signal| signal.at);
        signals
    }
}

/// Awaits a run, and sends each signal to its `inbox` when it is due. A signal wins over a timeout of the same instant.
pub(super) async fn with_signals<T>(
    run: impl Future<Output = T>,
    signals: &[TimedSignal],
    inbox: &Signals,
) -> T {
    let start = Instant::now();
    let send = async {
        for TimedSignal { name, at, value } in signals {
            if start.elapsed() < *at {
                sleep_until(start + *at).await;
            }
            // A test may send a signal too late on purpose, and then says what it expects of the run.
            let _ = inbox.send(&Signal::named(name), Json::from(value.clone()));
        }
    };
    match select(Box::pin(send), Box::pin(run)).await {
        Either::Left(((), run)) => run.await,
        Either::Right((ended, _)) => ended,
    }
}
