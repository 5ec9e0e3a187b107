//! Finds the wrong fields of a body, and of what is read from a reply, before anything runs.

use prost_reflect::{FieldDescriptor, Kind, MessageDescriptor};
use stepweave_expr::{PathKey, Span};

use super::encode;
use super::mismatch::{Mismatch, suggest_field};
use super::well_known::WellKnown;
use crate::connector::UnknownField;
use crate::reader::Reader;
use crate::yaml::{Entry, Node, NodeKind};

/// Reports each part of a `body` that could never be encoded. What an expression gives is checked when it is sent.
pub(crate) fn check_body(reader: &mut Reader<'_>, input: &MessageDescriptor, body: &Entry) {
    if !body.node.is_null() {
        BodyChecker(reader).single(&Kind::Message(input.clone()), &body.node, "body");
    }
}

struct BodyChecker<'a, 'r>(&'a mut Reader<'r>);

impl BodyChecker<'_, '_> {
    fn report<T>(&mut self, result: Result<T, Mismatch>, span: Span, path: &str) -> Option<T> {
        let report = |mismatch: Mismatch| {
            let mismatch = mismatch.within(path);
            self.0.error(span, mismatch.summary()).help = mismatch.help.clone();
        };
        result.map_err(report).ok()
    }

    fn single(&mut self, kind: &Kind, node: &Node, path: &str) {
        let is_well_known = kind.as_message().and_then(WellKnown::of).is_some();
        match (kind, &node.kind) {
            (Kind::Message(message), NodeKind::Map(entries)) if !is_well_known => {
                self.message(message, entries, node.span, path)
            }
            _ if is_computed(node) && (is_well_known || node.text().is_some()) => {}
            _ => drop(self.report(encode::single(kind, &node.to_value(), 0), node.span, path)),
        }
    }

    fn message(&mut self, message: &MessageDescriptor, entries: &[Entry], span: Span, path: &str) {
        let mut given = Vec::new();
        // Of the fields that expressions give, all but one of a `oneof` may be null.
        let mut certain = Vec::<FieldDescriptor>::new();
        for entry in entries.iter() {
            let Some(field) = self.report(encode::find_field(message, &entry.key), entry.key_span, path)
            else {
                continue;
            };
            if entry.node.is_null() {
                continue;
            }
            self.field(&field, &entry.node, &format!("{path}.{}", entry.key));
            given.push(field.number());
            if entry.node.text().is_some() && is_computed(&entry.node) {
                continue;
            }
            let oneof = field.containing_oneof();
            let is_rival = |other: &&FieldDescriptor| {
                **other == field || (oneof.is_some() && other.containing_oneof() == oneof)
            };
            if let Some(rival) = certain.iter().find(is_rival) {
                self.report::<()>(Err(encode::conflict(rival, &entry.key)), entry.key_span, path);
            }
            certain.push(field);
        }
        for missing in
            message.fields().filter(|field| field.is_required() && !given.contains(&field.number()))
        {
            self.report::<()>(
                Err(Mismatch::new(format!("needs the field `{}`", missing.name()))),
                span,
                path,
            );
        }
    }

    fn field(&mut self, field: &FieldDescriptor, node: &Node, path: &str) {
        match (field.kind(), &node.kind) {
            (Kind::Message(entry), NodeKind::Map(entries)) if field.is_map() => {
                for Entry { key, key_span, node } in entries.iter() {
                    self.report(encode::map_key(&entry.map_entry_key_field().kind(), key), *key_span, path);
                    self.single(&entry.map_entry_value_field().kind(), node, &format!("{path}.{key}"));
                }
            }
            (kind, NodeKind::List(items)) if field.is_list() => {
                for (index, item) in items.iter().enumerate() {
                    self.single(&kind, item, &format!("{path}[{index}]"));
                }
            }
            (kind, _) if !field.is_list() && !field.is_map() => self.single(&kind, node, path),
            _ if node.text().is_some() && is_computed(node) => {}
            _ => drop(self.report(encode::field(field, &node.to_value(), 0), node.span, path)),
        }
    }
}

fn is_computed(node: &Node) -> bool {
    match &node.kind {
        NodeKind::Scalar { text, .. } => text.contains("${"),
        NodeKind::List(items) => items.iter().any(is_computed),
        NodeKind::Map(entries) => entries.iter().any(|entry| is_computed(&entry.node)),
    }
}

/// The first name in `path` that is no field of the message which it is read from.
pub(crate) fn unknown_field(reply: &MessageDescriptor, path: &[PathKey]) -> Option<UnknownField> {
    let mut message = reply.clone();
    let mut keys = path.iter();
    while WellKnown::of(&message).is_none() {
        let name = keys.next()?.clone()?;
        let Some(field) = message.get_field_by_name(&name) else {
            let help = suggest_field(&message, &name);
            return Some(UnknownField { name, owner: message.full_name().into(), help });
        };
        message = field.kind().as_message()?.clone();
        if field.is_map() {
            // A loop over a map gives its keys, so only a named key is known to give a value.
            keys.next()?.as_ref()?;
            message = message.map_entry_value_field().kind().as_message()?.clone();
        } else if field.is_list() {
            keys.next()?;
        }
    }
    None
}
