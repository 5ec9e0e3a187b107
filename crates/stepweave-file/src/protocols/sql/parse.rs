//! Reads a SQL call's keys.

use std::sync::Arc;

use stepweave_expr::{Name, Part, Segment, Template, VisibleNames, split_template};

use super::SqlCall;
use super::address::{Address, Dialect};
use super::query::{Isolation, Query, Rows};
use super::statement::{Encoded, MARKER, SourceValue, StatementSource};
use crate::connector::{CallKeys, FailWhen, LinkError};
use crate::reader::{KeySpec, Reader, Service, Shape, Spanned, key};
use crate::yaml::Entry;

/// As many as the items that a `for_each` runs at once by default.
const DEFAULT_CONNECTIONS: u32 = 16;

const ROWS: &[&str] = &["all", "one", "first"];
const ISOLATION: &[&str] = &["read_committed", "repeatable_read", "serializable"];

pub(super) const ACTIONS: &[KeySpec] = &[key(
    "sql",
    Shape::Several(&Shape::Text),
    "A statement, or a list of them that is one transaction. Every expression is a bound value.",
)];

pub(super) const OPTIONS: &[KeySpec] = &[
    Service::KEY,
    key("rows", Shape::Word(ROWS), "`one` needs exactly one row, or rolls back. `first` gives one or null."),
    key("isolation", Shape::Word(ISOLATION), "The transaction's level. The default is the database's."),
    FailWhen::KEY,
    key(
        "pass_status",
        Shape::Several(&Shape::Count),
        "Failing statuses that a server passes on as its own answer.",
    ),
    key("idempotency_key", Shape::Text, "The value of `key`, in place of the step's own."),
];

pub(super) fn call(reader: &mut Reader<'_>, keys: CallKeys<'_>, names: VisibleNames<'_>) -> SqlCall {
    let CallKeys { action, table, service } = keys;
    let url = url(reader, keys, names);
    let dialect = match url.value.first() {
        Some(Part::Text(start)) => Dialect::of_url(start),
        _ => None,
    };

    let entries = Reader::several(Some(action));
    if entries.is_empty() {
        reader.expected(action, "a statement, or a list of them");
    }
    let with_key = VisibleNames { key: true, ..names };
    let statements: Vec<_> =
        entries.iter().filter_map(|entry| statement(reader, entry, dialect, with_key)).collect();
    let uses_key = (statements.iter().flat_map(|statement| &statement.values))
        .any(|value| value.template.uses().any(|found| *found.name == Name::Key));

    let rows = match table.get("rows").and_then(|entry| reader.word(entry, ROWS, "choice of rows")) {
        Some("one") => Rows::One,
        Some("first") => Rows::First,
        _ => Rows::All,
    };
    let isolation = table.get("isolation").and_then(|entry| reader.word(entry, ISOLATION, "isolation level"));
    let isolation = isolation.map(|word| match word {
        "read_committed" => Isolation::ReadCommitted,
        "repeatable_read" => Isolation::RepeatableRead,
        _ => Isolation::Serializable,
    });
    let fail_when = FailWhen::parse(reader, keys.or_of_service("fail_when"), names);
    if let Some(entry) = table.get("idempotency_key").filter(|_| names.undo) {
        reader.error(entry.key_span, "an undo's `key` is that of its step").help("move this to the step");
    }
    let service = service.map(|service| Arc::clone(&service.name)).unwrap_or_default();
    let pass_status = Reader::several(table.get("pass_status"));
    SqlCall {
        url,
        connections: reader.count(keys.of_service("connections"), 1).unwrap_or(DEFAULT_CONNECTIONS),
        query: Arc::new(Query { service, statements, rows, isolation, fail_when }),
        uses_key,
        idempotency_key: table.get("idempotency_key").map(|key| reader.template(&key.node, names)),
        pass_status: pass_status.iter().filter_map(|status| reader.status(Some(status), 400, 599)).collect(),
    }
}

/// Reads the service's `url`, and checks as much of it as is known without the environment.
fn url(reader: &mut Reader<'_>, keys: CallKeys<'_>, names: VisibleNames<'_>) -> Spanned<Vec<Part>> {
    if keys.service.is_none() {
        reader.error(keys.action.key_span, "`sql` needs a `service`").help(
            "declare one, as in `services: {db: {url: \"${env.DATABASE_URL}\"}}`, and add `service: db`",
        );
    }
    if let Some(headers) = keys.of_service("headers") {
        reader.error(headers.key_span, "a database takes no `headers`");
    }
    let Spanned { value: parts, span } = keys.service_url(reader, names, "a database");
    let error = match &parts[..] {
        [Part::Text(whole)] => Address::parse(whole).err(),
        [Part::Text(start), ..] if start.contains("://") && Dialect::of_url(start).is_none() => {
            Address::parse(start).err()
        }
        _ => None,
    };
    if let Some(error) = error {
        reader.error(span, error.to_string()).help(error.help());
    }
    Spanned { value: parts, span }
}

fn statement(
    reader: &mut Reader<'_>,
    entry: &Entry,
    dialect: Option<Dialect>,
    names: VisibleNames<'_>,
) -> Option<StatementSource> {
    let span = entry.node.span;
    let written = reader.text(Some(entry))?;
    if written.contains(MARKER) {
        reader.error(span, "a statement cannot hold a NUL character");
        return None;
    }
    let problems_before = reader.problems.len();
    let parts = reader.parts(written, span, names);
    if reader.problems.len() > problems_before {
        return None;
    }

    let mut source = StatementSource { text: String::new(), values: Vec::new(), span };
    for (part, segment) in parts.into_iter().zip(split_template(written).ok()?) {
        match (part, segment) {
            (Part::Expression(expression), Segment::Code(code)) => {
                source.text.push(MARKER);
                source.values.push(SourceValue {
                    span: expression.span,
                    encoded: Encoded::by(code),
                    template: Template::Expression(expression),
                });
            }
            (Part::Text(text), _) => source.text += &text,
            (Part::Expression(_), Segment::Text(_)) => unreachable!("each part is made from its segment"),
        }
    }

    // If a variable gives the scheme, `check` reports only what is wrong for both databases, and loading the rest.
    let checked = match dialect {
        Some(dialect) => source.analyse(dialect),
        None => source.analyse(Dialect::MySql).or_else(|_| source.analyse(Dialect::Postgres)),
    };
    if let Err(LinkError { span, message, help }) = checked {
        reader.error(span, message).help(help);
    }
    Some(source)
}
