//! The settings of retries, pools and breakers.

use std::time::Duration;

use stepweave::{Breaker, BuildError, Pool, WhenFull};
use stepweave_expr::{Span, Template, VisibleNames};

use super::keys;
use crate::reader::{Reader, Spanned, Table, key_names, parse_duration};
use crate::yaml::{Entry, Node, NodeKind};

const DEFAULT_ATTEMPTS: u32 = 3;
const DEFAULT_BACKOFF: Duration = Duration::from_millis(100);
/// The count of attempts that the engine takes to mean as many as the time limit allows.
const UNLIMITED: u32 = u32::MAX;
const UNLIMITED_MAX_BACKOFF: Duration = Duration::from_secs(2);
const DEFAULT_MAX_BACKOFF: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Rate {
    pub count: u32,
    pub per: Duration,
}

#[derive(Debug)]
pub(crate) struct RetrySettings {
    pub span: Span,
    pub attempts: u32,
    pub backoff: Duration,
    /// `None` leaves it to the engine, whose default lets a stored undo slow down in an outage.
    pub max_backoff: Option<Duration>,
    pub attempt_timeout: Option<Duration>,
    pub budget: Option<Rate>,
    pub when: Option<Template>,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct PoolSettings {
    pub limit: Option<u32>,
    pub queue: Option<u32>,
    when_full: WhenFull,
    rate: Option<Rate>,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct BreakerSettings {
    failure_rate: Option<f64>,
    min_calls: Option<u32>,
    window: Option<Window>,
    open_for: Option<Duration>,
    probes: Option<u32>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Window {
    Time(Duration),
    Calls(u32),
}

impl RetrySettings {
    pub fn is_unlimited(&self) -> bool {
        self.attempts == UNLIMITED
    }

    /// The sum of the retry's pauses when each is as long as it can be. With jitter they take at least half of that.
    pub fn longest_pauses(&self) -> Duration {
        let default_cap = if self.is_unlimited() { UNLIMITED_MAX_BACKOFF } else { DEFAULT_MAX_BACKOFF };
        let cap = self.max_backoff.unwrap_or(self.backoff.max(default_cap));
        let pause = |index| self.backoff.saturating_mul(2u32.saturating_pow(index)).min(cap);
        let pauses = self.attempts - 1;
        // After this many doublings, every further pause is as long as the last.
        let growing = pauses.min(u32::BITS);
        let while_growing: Duration = (0..growing).map(pause).sum();
        while_growing.saturating_add(pause(growing).saturating_mul(pauses - growing))
    }
}

impl PoolSettings {
    pub fn build(&self, name: &str) -> Result<Pool, BuildError> {
        let mut pool = Pool::builder(name).when_full(self.when_full);
        if let Some(limit) = self.limit {
            pool = pool.limit(limit as usize);
        }
        if let Some(queue) = self.queue {
            pool = pool.queue(queue as usize);
        }
        if let Some(rate) = self.rate {
            pool = pool.rate(rate.count, rate.per);
        }
        pool.build()
    }
}

impl BreakerSettings {
    pub fn build(&self, name: &str) -> Result<Breaker, BuildError> {
        let mut breaker = match self.window {
            Some(Window::Time(time)) => Breaker::builder(name).window(time),
            Some(Window::Calls(calls)) => Breaker::builder(name).window_calls(calls),
            None => Breaker::builder(name),
        };
        if let Some(rate) = self.failure_rate {
            breaker = breaker.failure_rate(rate);
        }
        if let Some(calls) = self.min_calls {
            breaker = breaker.min_calls(calls);
        }
        if let Some(time) = self.open_for {
            breaker = breaker.open_for(time);
        }
        if let Some(probes) = self.probes {
            breaker = breaker.probes(probes);
        }
        breaker.build()
    }
}

impl Reader<'_> {
    pub(super) fn retry(&mut self, entry: Option<&Entry>, names: VisibleNames<'_>) -> Option<RetrySettings> {
        let entry = entry?;
        let (table, attempts) = if matches!(entry.node.kind, NodeKind::Map(_)) {
            let table = self.table(entry, key_names(keys::RETRY));
            (table, table.get("attempts"))
        } else {
            (Table::default(), Some(entry))
        };
        let backoff =
            self.duration_or_zero(table.get("backoff")).map_or(DEFAULT_BACKOFF, |pause| pause.value);
        let attempts = match attempts {
            Some(attempts) if attempts.node.text() == Some("unlimited") => UNLIMITED,
            None if names.undo => UNLIMITED,
            _ => self.count(attempts, 1).unwrap_or(DEFAULT_ATTEMPTS),
        };
        Some(RetrySettings {
            span: entry.key_span,
            attempts,
            backoff,
            max_backoff: self.duration_or_zero(table.get("max_backoff")).map(|max| max.value),
            attempt_timeout: self.duration(table.get("attempt_timeout")).map(|time| time.value),
            budget: self.rate(table.get("budget"), Duration::from_secs(60)),
            when: self.condition(table.get("when"), VisibleNames { error: true, error_only: true, ..names }),
        })
    }

    pub(super) fn pool(&mut self, entry: &Entry) -> Spanned<PoolSettings> {
        let table = self.table(entry, key_names(keys::POOL));
        let value = PoolSettings {
            limit: self.count(table.get("limit"), 1),
            queue: self.count(table.get("queue"), 0),
            when_full: match table
                .get("when_full")
                .and_then(|entry| self.word(entry, keys::WHEN_FULL, "choice"))
            {
                Some("wait") => WhenFull::Wait,
                Some("drop_oldest") => WhenFull::DropOldest,
                _ => WhenFull::Reject,
            },
            rate: self.rate(table.get("rate"), Duration::from_secs(1)),
        };
        Spanned { value, span: entry.key_span }
    }

    pub(super) fn breaker(&mut self, entry: &Entry) -> Spanned<BreakerSettings> {
        let table = self.table(entry, key_names(keys::BREAKER));
        let share = |node: &Node| {
            let text = node.text()?;
            let share = match text.strip_suffix('%') {
                Some(percent) => percent.trim().parse::<f64>().ok()? / 100.0,
                None => text.trim().parse().ok()?,
            };
            (share > 0.0 && share <= 1.0).then_some(share)
        };
        let window = |node: &Node| {
            let text = node.text()?;
            text.parse().ok().map(Window::Calls).or_else(|| parse_duration(text).map(Window::Time))
        };
        let value = BreakerSettings {
            failure_rate: self
                .setting(table.get("failure_rate"), "a share such as `50%` or `0.5`", share)
                .map(|at| at.value),
            min_calls: self.count(table.get("min_calls"), 1),
            window: self
                .setting(table.get("window"), "a time such as `10s`, or a number of calls", window)
                .map(|at| at.value),
            open_for: self.duration(table.get("open_for")).map(|time| time.value),
            probes: self.count(table.get("probes"), 1),
        };
        Spanned { value, span: entry.key_span }
    }

    /// Reads `10/s` or `3/5min`. A plain number is a count for each `default_period`.
    fn rate(&mut self, entry: Option<&Entry>, default_period: Duration) -> Option<Rate> {
        let read = |node: &Node| {
            let text = node.text()?;
            let (count, per) = match text.split_once('/') {
                Some((count, per)) => (
                    count,
                    parse_duration(per.trim()).or_else(|| parse_duration(&format!("1{}", per.trim())))?,
                ),
                None => (text, default_period),
            };
            let count = count.trim().parse().ok()?;
            (count > 0 && !per.is_zero()).then_some(Rate { count, per })
        };
        Some(self.setting(entry, "a rate such as `10/s` or `5/min`", read)?.value)
    }
}
