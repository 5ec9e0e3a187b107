//! How text is written, by the `Content-Type` that the file gives it.

use http::HeaderName;
use http::header::CONTENT_TYPE;
use stepweave_expr::{Dialect, Syntax, Template, Value};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Format {
    Json,
    /// Text in which values must be escaped.
    Structured(Syntax),
    Other,
}

impl Format {
    pub fn of(content_type: &str) -> Self {
        let essence = content_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase();
        let subtype = essence.rsplit('/').next().unwrap_or_default();
        Self::Structured(match (subtype, subtype.rsplit('+').next().unwrap_or_default()) {
            (_, "json") => return Self::Json,
            ("xhtml+xml" | "svg+xml", _) => Syntax::Markup(Dialect::Xhtml),
            (_, "xml") => Syntax::Markup(Dialect::Xml),
            (_, "html") => Syntax::Markup(Dialect::Html),
            (_, "x-ndjson" | "ndjson" | "jsonl" | "jsonlines" | "x-jsonlines") => Syntax::JsonLines,
            (_, "x-www-form-urlencoded") => Syntax::Form,
            (_, "csv") => Syntax::Csv,
            (_, "tab-separated-values") => Syntax::Tsv,
            (_, "graphql") => Syntax::GraphQl,
            (_, "javascript" | "x-javascript" | "ecmascript") => Syntax::JavaScript,
            _ => return Self::Other,
        })
    }

    pub fn is_json_or_lines(self) -> bool {
        matches!(self, Self::Json | Self::Structured(Syntax::JsonLines))
    }

    /// The format that a file's headers give, or `None` if they compute it.
    pub fn declared(headers: &[(HeaderName, Template)]) -> Option<Self> {
        match headers.iter().find(|header| header.0 == CONTENT_TYPE) {
            None => Some(Self::Json),
            Some((_, Template::Constant(Value::Text(content_type)))) => Some(Self::of(content_type)),
            Some(_) => None,
        }
    }
}
