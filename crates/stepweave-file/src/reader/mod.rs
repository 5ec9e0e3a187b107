//! Reads typed settings out of a YAML tree.
//!
//! A wrong setting is reported and then treated as absent, so that one pass finds every problem of a file.

mod headers;
mod keys;
mod service;
mod templates;

use std::sync::Arc;
use std::time::Duration;

use stepweave_expr::{Span, Value, suggest};

use self::keys::help_for_foreign_key;
pub(crate) use self::keys::{CONDITION, KeySpec, NAMES, Shape, has_key, key, key_names};
#[cfg(feature = "grpc")]
pub(crate) use self::service::ProtoFile;
pub(crate) use self::service::{Protos, Service, Services};
use crate::problem::Problem;
use crate::source::Source;
use crate::yaml::{Entry, Node, NodeKind, lookalike_hint};

/// Timers cannot be set much further ahead, and a longer time is surely a mistake.
const LONGEST_TIME: Duration = Duration::from_secs(365 * 24 * 3600);

/// A value, and where the file gives it.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Spanned<T> {
    pub value: T,
    pub span: Span,
}

/// Collects the problems of one file. The modules that read a part of a file add methods to it.
pub(crate) struct Reader<'a> {
    pub source: &'a Arc<Source>,
    pub problems: &'a mut Vec<Problem>,
    /// The services that the file's calls can name, once they have been read.
    pub services: Option<&'a Services>,
}

/// A map whose keys are fixed.
#[derive(Clone, Copy, Default)]
pub(crate) struct Table<'n>(pub &'n [Entry]);

impl<'n> Table<'n> {
    pub fn get(self, key: &str) -> Option<&'n Entry> {
        self.0.iter().find(|entry| &*entry.key == key)
    }
}

impl<'a> Reader<'a> {
    pub fn new(source: &'a Arc<Source>, problems: &'a mut Vec<Problem>) -> Self {
        Self { source, problems, services: None }
    }

    pub fn error(&mut self, span: Span, message: impl Into<String>) -> &mut Problem {
        self.problems.push_mut(Problem::new(self.source, span, message))
    }

    /// Reports that the entry's value is not `wanted`.
    pub fn expected(&mut self, entry: &Entry, wanted: &str) -> &mut Problem {
        let span = if entry.node.text().is_some() { entry.node.span } else { entry.key_span };
        self.error(span, format!("`{}` must be {wanted}, but it is {}", entry.key, entry.node.describe()))
    }

    /// The entries of a map. There are none if it is absent, null or no map.
    pub fn entries<'n>(&mut self, entry: Option<&'n Entry>) -> &'n [Entry] {
        let Some(entry) = entry.filter(|entry| !entry.node.is_null()) else { return &[] };
        if let NodeKind::Map(entries) = &entry.node.kind {
            return entries;
        }

        let problem = self.expected(entry, "a map of `name: …` lines");
        if matches!(entry.node.kind, NodeKind::List(_)) {
            problem.help("leave out the `- ` before each name");
        } else if let Some(hint) = entry.node.text().and_then(lookalike_hint) {
            problem.help(hint);
        }
        &[]
    }

    /// Reads a map that may have only the `known` keys.
    pub fn table<'n>(&mut self, entry: &'n Entry, known: impl Iterator<Item = &'static str>) -> Table<'n> {
        let entries = self.entries(Some(entry));
        self.refuse_unknown(entries, &format!("`{}`", entry.key), known);
        Table(entries)
    }

    /// Reports each key that is not `known`. Keys that begin with `x-` are left to the file's author, as for anchors.
    pub fn refuse_unknown(
        &mut self,
        entries: &[Entry],
        owner: &str,
        known: impl Iterator<Item = &'static str>,
    ) {
        let known: Vec<_> = known.collect();
        for entry in entries {
            if known.contains(&&*entry.key) || &*entry.key == "$schema" || entry.key.starts_with("x-") {
                continue;
            }
            let help = help_for_foreign_key(&entry.key, &known)
                .unwrap_or_else(|| suggest(&entry.key, known.iter().copied()));
            self.error(entry.key_span, format!("unknown key `{}` in {owner}", entry.key)).help(help);
        }
    }

    /// Reads an entry that may be absent. `read` gives `None` if the value is not `wanted`.
    pub fn setting<'n, T>(
        &mut self,
        entry: Option<&'n Entry>,
        wanted: &str,
        read: impl FnOnce(&'n Node) -> Option<T>,
    ) -> Option<Spanned<T>> {
        let entry = entry?;
        let value = read(&entry.node);
        if value.is_none() {
            let problem = self.expected(entry, wanted);
            if entry.node.text().is_some_and(|text| text.contains("${")) {
                problem
                    .help("this setting is fixed when the file is loaded, so it cannot hold an expression");
            }
        }
        Some(Spanned { value: value?, span: entry.node.span })
    }

    pub fn text<'n>(&mut self, entry: Option<&'n Entry>) -> Option<&'n str> {
        Some(self.setting(entry, "text", Node::text)?.value)
    }

    pub fn flag(&mut self, entry: Option<&Entry>) -> Option<bool> {
        let read = |node: &Node| if let Some(Value::Bool(flag)) = node.scalar() { Some(*flag) } else { None };
        Some(self.setting(entry, "`true` or `false`", read)?.value)
    }

    pub fn count(&mut self, entry: Option<&Entry>, least: u32) -> Option<u32> {
        let read = |node: &Node| node.text()?.parse().ok().filter(|&count| count >= least);
        Some(self.setting(entry, &format!("a whole number from {least} to {}", u32::MAX), read)?.value)
    }

    pub fn status(&mut self, entry: Option<&Entry>, least: u16, most: u16) -> Option<u16> {
        let read = |node: &Node| node.text()?.parse().ok().filter(|status| (least..=most).contains(status));
        Some(self.setting(entry, &format!("an HTTP status from {least} to {most}"), read)?.value)
    }

    /// Reads one of `words`. `what` names such a word in the message.
    pub fn word(&mut self, entry: &Entry, words: &[&'static str], what: &str) -> Option<&'static str> {
        let text = self.text(Some(entry))?;
        let word = words.iter().copied().find(|&word| word == text);
        if word.is_none() {
            self.error(entry.node.span, format!("unknown {what} `{text}`"))
                .help(suggest(text, words.iter().copied()));
        }
        word
    }

    pub fn duration_or_zero(&mut self, entry: Option<&Entry>) -> Option<Spanned<Duration>> {
        let entry = entry?;
        if let Some(number) = entry.node.text().filter(|text| Value::parse_number(text).is_some()) {
            self.error(entry.node.span, format!("`{}` needs a unit", entry.key))
                .help(format!("write `{number}ms` or `{number}s`"));
            return None;
        }
        self.setting(Some(entry), "a time such as `300ms`, `1.5s` or `2m`, of at most a year", |node| {
            parse_duration(node.text()?)
        })
    }

    /// Reads a duration that is longer than zero.
    pub fn duration(&mut self, entry: Option<&Entry>) -> Option<Spanned<Duration>> {
        let time = self.duration_or_zero(entry)?;
        if time.value.is_zero() {
            self.expected(entry?, "longer than zero");
        }
        Some(time)
    }

    /// Splits a list into an entry for each item, under the list's key. A single value counts as a list of one.
    pub fn several(entry: Option<&Entry>) -> Vec<Entry> {
        let Some(entry) = entry.filter(|entry| !entry.node.is_null()) else { return Vec::new() };
        match &entry.node.kind {
            NodeKind::List(nodes) => {
                nodes.iter().map(|node| Entry { node: node.clone(), ..entry.clone() }).collect()
            }
            _ => vec![entry.clone()],
        }
    }
}

/// Refuses `1M`, which would be a month, where a minute is more likely meant.
pub(crate) fn parse_duration(text: &str) -> Option<Duration> {
    humantime::parse_duration(text).ok().filter(|&time| time <= LONGEST_TIME && !text.contains('M'))
}
