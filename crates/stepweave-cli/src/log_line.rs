//! Formats one line of the log, as text or as JSON.

use std::fmt::{self, Write};
use std::time::SystemTime;

use serde_json::Value;
use stepweave_draw::text::printable;
use tracing::Level;
use tracing::field::{Field, Visit};

use crate::terminal::{BAD, FAINT, GOOD, WARNING, escape_unprintable};

/// Named values, in the order in which they are written.
pub type Fields = Vec<(&'static str, Value)>;

pub struct LogLine {
    pub level: Level,
    target: &'static str,
    message: String,
    pub fields: Fields,
}

impl LogLine {
    pub fn new(level: Level, target: &'static str, message: &str) -> Self {
        Self { level, target, message: message.into(), fields: Vec::new() }
    }

    pub fn json(&self) -> String {
        let mut line = format!(r#"{{"timestamp":"{}","level":"{}""#, now(), self.level);
        let own = [("target", self.target.into()), ("message", self.message.as_str().into())];
        for (name, value) in own.iter().chain(&self.fields) {
            let _ = write!(line, r#","{name}":{}"#, escape_unprintable(value.to_string()));
        }
        line + "}\n"
    }

    pub fn text(&self) -> String {
        let style = match self.level {
            Level::ERROR => BAD,
            Level::WARN => WARNING,
            _ => GOOD,
        };
        let mut line = format!(
            "{FAINT}{}{FAINT:#} {style}{:>5}{style:#} {}",
            now(),
            self.level,
            printable(&self.message)
        );
        let is_plain = |character: char| character.is_alphanumeric() || "-_./:".contains(character);
        for (name, value) in &self.fields {
            let shown = match value.as_str() {
                Some(word) if !word.is_empty() && word.chars().all(is_plain) => word.into(),
                _ => escape_unprintable(value.to_string()),
            };
            let _ = write!(line, " {FAINT}{name}={FAINT:#}{shown}");
        }
        line + "\n"
    }

    fn record(&mut self, field: &Field, value: Value) {
        match (field.name(), value) {
            ("message", Value::String(text)) => self.message += &text,
            (name, value) => self.fields.push((name, value)),
        }
    }
}

impl Visit for LogLine {
    fn record_f64(&mut self, field: &Field, value: f64) {
        self.record(field, value.into());
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.record(field, value.into());
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.record(field, value.into());
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.record(field, value.into());
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.record(field, value.into());
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.record(field, format!("{value:?}").into());
    }
}

fn now() -> impl fmt::Display {
    humantime::format_rfc3339_micros(SystemTime::now().max(SystemTime::UNIX_EPOCH))
}
