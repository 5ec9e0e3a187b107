//! Reads a file's `schedule`.

use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use chrono_tz::{TZ_VARIANTS, Tz};
use croner::CronError;
use indexmap::IndexMap;
use stepweave_expr::Value;

use super::{InputField, check_input};
use crate::reader::{KeySpec, Reader, Shape, Table, key, key_names, parse_duration};
use crate::schedule::{Missed, Overlap, Schedule, Timing};
use crate::yaml::{Entry, Node, NodeKind};

/// Each tick is several synced writes to the store.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);
/// A pattern that lists every second, minute, hour and day is shorter than this.
const MAX_CRON_BYTES: usize = 1000;
const CRON_FIELDS: &str = "the fields are minute, hour, day of month, month and day of week, as in `30 2 * * MON-FRI`; \
    a sixth, for seconds, may come first";

const OVERLAP: &[&str] = &["skip", "queue", "allow"];
const MISSED: &[&str] = &["latest", "skip", "all"];

pub(super) const KEYS: &[KeySpec] = &[
    key(
        "cron",
        Shape::Text,
        "Minute, hour, day of month, month and day of week, in quotes: `\"30 2 * * *\"`.",
    ),
    key("zone", Shape::Text, "The time zone of `cron`, such as `Europe/Berlin`. The default is UTC."),
    key("every", Shape::Duration, "The time between ticks, in place of `cron`. `1h` is on the hour."),
    key("input", Shape::Named(&Shape::Any), "The input of each tick's run."),
    key(
        "overlap",
        Shape::Word(OVERLAP),
        "For a tick while an earlier run is under way. The default is skip.",
    ),
    key("missed", Shape::Word(MISSED), "For ticks that came while no server was up. The default is latest."),
];

impl Reader<'_> {
    pub(super) fn schedule(
        &mut self,
        entry: &Entry,
        inputs: &IndexMap<Arc<str>, InputField>,
    ) -> Option<Schedule> {
        if !matches!(entry.node.kind, NodeKind::Map(_)) {
            let help = match entry.node.text() {
                Some(text) if parse_duration(text).is_some() => {
                    format!("write `schedule: {{every: {text}}}`")
                }
                text => format!("write `schedule: {{cron: \"{:.60}\"}}`", text.unwrap_or("30 2 * * *")),
            };
            self.expected(entry, "a map with `cron` or `every`").help(help);
            return None;
        }
        let table = self.table(entry, key_names(KEYS));
        let timing = self.timing(entry, table);
        let input = self.schedule_input(entry, table.get("input"), inputs);
        let overlap = match table.get("overlap").and_then(|word| self.word(word, OVERLAP, "`overlap`")) {
            Some("queue") => Overlap::Queue,
            Some("allow") => Overlap::Allow,
            _ => Overlap::Skip,
        };
        let missed = match table.get("missed").and_then(|word| self.word(word, MISSED, "`missed`")) {
            Some("skip") => Missed::Skip,
            Some("all") => Missed::All,
            _ => Missed::Latest,
        };
        Some(Schedule { timing: timing?, input: input.into(), overlap, missed })
    }

    fn timing(&mut self, schedule: &Entry, table: Table<'_>) -> Option<Timing> {
        match (table.get("cron"), table.get("every"), table.get("zone")) {
            (Some(cron), None, zone) => {
                let zone = zone.and_then(|zone| self.zone(zone)).unwrap_or(Tz::UTC);
                return self.cron(cron, zone);
            }
            (None, Some(every), None) => return self.interval(every),
            (None, Some(_), Some(zone)) => self
                .error(zone.key_span, "`zone` goes only with `cron`")
                .help("`every` counts elapsed time; for a time of day, write `cron: \"30 2 * * *\"`"),
            (Some(_), Some(every), _) => {
                self.error(every.key_span, "a schedule has `cron` or `every`, not both")
            }
            (None, None, _) => self
                .error(schedule.key_span, "a schedule needs `cron` or `every`")
                .help("as in `cron: \"30 2 * * *\"` or `every: 15m`"),
        };
        None
    }

    fn interval(&mut self, entry: &Entry) -> Option<Timing> {
        let interval = self.duration_or_zero(Some(entry))?.value;
        if interval < SHORTEST_INTERVAL || !interval.subsec_nanos().is_multiple_of(1_000_000) {
            self.expected(entry, "at least 100ms, in whole milliseconds");
            return None;
        }
        Some(Timing::every(interval))
    }

    fn zone(&mut self, entry: &Entry) -> Option<Tz> {
        let name = self.setting(Some(entry), "the name of a time zone", |node| {
            node.text().filter(|text| !text.contains("${"))
        })?;
        let zone = TZ_VARIANTS.iter().find(|zone| zone.name().eq_ignore_ascii_case(name.value));
        if zone.is_none() {
            let city = |name: &str| name.rsplit('/').next().unwrap_or(name).replace(' ', "_").to_lowercase();
            let help = match TZ_VARIANTS.iter().find(|zone| city(zone.name()) == city(name.value)) {
                Some(zone) => format!("did you mean `{zone}`?"),
                None => {
                    "use its name in the IANA database, such as `Europe/Berlin` or `Asia/Shanghai`".into()
                }
            };
            self.error(name.span, format!("unknown time zone `{:.60}`", name.value)).help(help);
        }
        zone.copied()
    }

    fn cron(&mut self, entry: &Entry, zone: Tz) -> Option<Timing> {
        let pattern = self.setting(Some(entry), "a pattern such as `\"30 2 * * *\"`", |node| {
            node.text().filter(|text| text.len() <= MAX_CRON_BYTES && !text.contains("${"))
        })?;
        let fields = pattern.value.split_whitespace().count();
        let reason = if matches!(fields, 5 | 6) || pattern.value.starts_with('@') {
            match Timing::cron(pattern.value, zone) {
                Ok(timing) if timing.next_after(UNIX_EPOCH).is_some() => return Some(timing),
                Ok(_) => "no date has that day and month".into(),
                Err(
                    CronError::InvalidPattern(reason)
                    | CronError::IllegalCharacters(reason)
                    | CronError::ComponentError(reason),
                ) => reason,
                Err(error) => error.to_string(),
            }
        } else {
            format!("it needs 5 fields, and has {fields}")
        };
        let message = format!("this `cron` cannot be used: {:.200}", reason.trim_end_matches('.'));
        self.error(pattern.span, message).help(CRON_FIELDS);
        None
    }

    /// The input is checked here, since nobody is there to be told when a tick comes.
    fn schedule_input(
        &mut self,
        schedule: &Entry,
        entry: Option<&Entry>,
        inputs: &IndexMap<Arc<str>, InputField>,
    ) -> Value {
        let fields = self.entries(entry);
        let input = Value::object(fields.iter().map(|field| (Arc::clone(&field.key), field.node.to_value())));
        if let Some(node) = fields.iter().find_map(|field| first_expression(&field.node)) {
            self.error(node.span, "a schedule's `input` cannot hold an expression")
                .help("steps can read `env`, `run.scheduled_at` and `run.last_success_at` themselves");
        } else if let Err(error) = check_input(inputs, &input) {
            self.error(
                entry.unwrap_or(schedule).key_span,
                format!("the schedule's runs cannot start: {error}"),
            )
            .help("`input` under `schedule` is the input of each tick's run");
        }
        input
    }
}

fn first_expression(node: &Node) -> Option<&Node> {
    match &node.kind {
        NodeKind::Scalar { text, .. } => text.contains("${").then_some(node),
        NodeKind::List(nodes) => nodes.iter().find_map(first_expression),
        NodeKind::Map(entries) => entries.iter().find_map(|entry| first_expression(&entry.node)),
    }
}
