//! Works out the times of a schedule's ticks. They depend only on the file, so all servers agree on them.

use std::collections::VecDeque;
use std::fmt;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use chrono::{DateTime, Utc};
use chrono_tz::Tz;
use croner::parser::{CronParser, FixedTimeRule, Year};
use croner::{Cron, CronError};

/// When a schedule's ticks come.
#[derive(Debug, Clone)]
pub struct Timing(Kind);

#[derive(Debug, Clone)]
enum Kind {
    Cron {
        text: String,
        cron: Box<Cron>,
        zone: Tz,
    },
    /// Ticks come at whole multiples of this time since 1970.
    Every(Duration),
}

impl Timing {
    /// A pattern that names its times of day, such as `30 2,14 * * *`, fires once for each of them when the clocks
    /// change. One with `*` or `/` in its time follows the clock as it runs.
    pub(crate) fn cron(text: &str, zone: Tz) -> Result<Self, CronError> {
        let parser = CronParser::builder().year(Year::Disallowed).fixed_time_rule(FixedTimeRule::NoWildcard);
        let cron = Box::new(parser.build().parse(text)?);
        Ok(Self(Kind::Cron { text: Vec::from_iter(text.split_whitespace()).join(" "), cron, zone }))
    }

    /// Ticks at a fixed `interval`, which is a whole number of milliseconds, and not zero.
    pub(crate) fn every(interval: Duration) -> Self {
        Self(Kind::Every(interval))
    }

    /// The first tick that is later than `time`, if there is one.
    pub fn next_after(&self, time: SystemTime) -> Option<SystemTime> {
        let since_1970 = time.duration_since(UNIX_EPOCH).unwrap_or_default();
        match &self.0 {
            Kind::Every(interval) => {
                let millis = (since_1970.as_millis() / interval.as_millis() + 1) * interval.as_millis();
                UNIX_EPOCH.checked_add(Duration::from_millis(millis.try_into().ok()?))
            }
            Kind::Cron { cron, zone, .. } => {
                let start = DateTime::from_timestamp(since_1970.as_secs().try_into().ok()?, 0)?;
                cron.find_next_occurrence(&start.with_timezone(zone), false).ok().map(SystemTime::from)
            }
        }
    }

    /// The ticks that are later than `time`, in order.
    pub fn ticks_after(&self, time: SystemTime) -> impl Iterator<Item = SystemTime> {
        std::iter::successors(self.next_after(time), |&tick| self.next_after(tick))
    }

    /// The last `limit` ticks that are later than `after` and not later than `until`, in order.
    ///
    /// The search looks back over a span that doubles, so a long outage costs no more than a short one.
    pub fn last_ticks(&self, after: SystemTime, until: SystemTime, limit: usize) -> Vec<SystemTime> {
        let mut span = Duration::from_secs(60);
        loop {
            let from = until.checked_sub(span).map_or(after, |from| from.max(after));
            let mut ticks = VecDeque::new();
            for tick in self.ticks_after(from).take_while(|&tick| tick <= until) {
                ticks.push_back(tick);
                if ticks.len() > limit {
                    ticks.pop_front();
                }
            }
            if ticks.len() == limit || from == after {
                return ticks.into();
            }
            span = span.saturating_mul(2);
        }
    }

    /// A tick's time in the schedule's zone, as in `2026-03-29T03:00:00+02:00`.
    pub fn show(&self, tick: SystemTime) -> String {
        let zone = match &self.0 {
            Kind::Cron { zone, .. } => *zone,
            Kind::Every(_) => Tz::UTC,
        };
        let time = DateTime::<Utc>::from(tick).with_timezone(&zone);
        time.to_rfc3339_opts(chrono::SecondsFormat::AutoSi, zone == Tz::UTC)
    }
}

impl fmt::Display for Timing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Kind::Cron { text, zone, .. } => write!(f, "`{text}` in {zone}"),
            Kind::Every(interval) => write!(f, "every {}", humantime::format_duration(*interval)),
        }
    }
}
