//! Refuses an expression that reads a field which a reply cannot have, where the connector knows the reply's type.

use std::ptr;

use stepweave_expr::{Name, PathKey, Template, Use, Value};

use super::{Definition, StepDefinition};
use crate::connector::{Call, UnknownField};
use crate::reader::Reader;

impl Reader<'_> {
    pub(super) fn check_reply_fields(&mut self, file: &Definition) {
        if file.services.proto_files().next().is_none() {
            return;
        }
        for step in &file.steps {
            self.check_uses(file, Some(step), &Vec::from_iter(step.uses()));
        }
        self.check_uses(file, None, &Vec::from_iter(file.output_uses()));
    }

    /// `uses` are those of `step`, or else of the output.
    fn check_uses(&mut self, file: &Definition, step: Option<&StepDefinition>, uses: &[Use<'_>]) {
        for found in uses {
            let Some(UnknownField { name, owner, help }) = unknown_field(file, step, found) else { continue };
            // A service's `fail_when` serves methods with different replies, so it may test for a field first.
            let is_tested = |other: &Use<'_>| {
                let optional = other.full_path.get(other.required_path.len()..).unwrap_or_default();
                other.name == found.name && optional.iter().flatten().any(|tested| *tested == name)
            };
            if found.guards.is_empty() || !uses.iter().any(is_tested) {
                let span = file.source.narrow_to_word(found.expression.span, &name);
                self.error(span, format!("`{owner}` has no field `{name}`")).help(help);
            }
        }
    }
}

fn unknown_field(file: &Definition, step: Option<&StepDefinition>, found: &Use<'_>) -> Option<UnknownField> {
    let path = &found.required_path[..];
    let (call, path) = match found.name {
        Name::Step(index) => {
            let source = &file.steps[*index];
            let path = path.get(source.list_levels()..)?;
            if source.fallback.as_ref().is_some_and(|fallback| may_have(fallback, path)) {
                return None;
            }
            (source.action.connector_call()?, path)
        }
        Name::Previous => (step?.action.connector_call()?, path),
        Name::Result => (step.filter(|step| step.repeat.is_none())?.action.connector_call()?, path),
        Name::Reply => {
            let judges = |call: &&Call| {
                let expressions = call.definition().fail_when().map(|rule| rule.expressions());
                expressions.into_iter().flatten().any(|own| ptr::eq(own, found.expression))
            };
            (step?.actions().filter_map(|action| action.connector_call()).find(judges)?, path)
        }
        _ => return None,
    };
    call.definition().unknown_reply_field(path)
}

/// Whether a fallback, which need not look like a reply, may have what `path` reads.
fn may_have(fallback: &Template, path: &[PathKey]) -> bool {
    match (fallback.keys(), path.first()) {
        (Some(keys), Some(Some(first))) => keys.contains(&&**first),
        _ => !matches!(fallback, Template::Constant(Value::Null)),
    }
}
