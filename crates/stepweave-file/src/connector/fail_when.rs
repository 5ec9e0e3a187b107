//! `fail_when`, for backends that report a failure inside a reply that came as a success.

use stepweave_expr::{EvalError, Expression, Template, Value, VisibleNames};

use super::TransportError;
use crate::reader::{CONDITION, KeySpec, Reader, Shape, key, key_names};
use crate::scope::Scope;
use crate::yaml::{Entry, NodeKind};

/// The status of a `fail` step or a `fail_when` that names none.
pub(crate) const DEFAULT_FAIL_STATUS: u16 = 422;

const KEYS: &[KeySpec] = &[
    key("condition", CONDITION, "An expression that is true if `reply` is a failure."),
    key(
        "status",
        Shape::Either(&[Shape::Count, Shape::Expression]),
        "The call counts as if it had been answered this. The default is 422.",
    ),
    key("message", Shape::Text, "What its error says. The default quotes the reply."),
];

#[derive(Debug)]
pub(crate) struct FailWhen {
    pub condition: Template,
    status: Template,
    message: Option<Template>,
    /// Whether the rule is a service's, and so was not written with this call's reply in mind.
    pub is_default: bool,
}

/// The failure that `fail_when` makes of a reply.
pub(crate) struct Rejection {
    pub status: u16,
    pub message: Option<String>,
}

impl FailWhen {
    /// The key, for the options of a connector that takes it.
    pub const KEY: KeySpec = key(
        "fail_when",
        Shape::Either(&[Shape::Expression, Shape::Table(KEYS)]),
        "Makes a failure of a `reply` that came as a success.",
    );

    pub fn parse(reader: &mut Reader<'_>, entry: Option<&Entry>, names: VisibleNames<'_>) -> Option<Self> {
        let entry = entry?;
        let names = VisibleNames { reply: true, ..names };
        let (condition, status, message) = if matches!(entry.node.kind, NodeKind::Map(_)) {
            let table = reader.table(entry, key_names(KEYS));
            (table.get("condition"), table.get("status"), table.get("message"))
        } else {
            (Some(entry), None, None)
        };
        if condition.is_none() {
            reader
                .error(entry.key_span, "`fail_when` needs a `condition`")
                .help("as in `condition: ${reply.code != 0}`");
        }
        let status = match status {
            Some(computed) if computed.node.text().is_some_and(|text| text.contains("${")) => {
                reader.template(&computed.node, names)
            }
            _ => Template::Constant(reader.status(status, 400, 599).unwrap_or(DEFAULT_FAIL_STATUS).into()),
        };
        let message = message.map(|message| reader.template(&message.node, names));
        Some(Self { condition: reader.condition(condition, names)?, status, message, is_default: false })
    }

    pub fn expressions(&self) -> Vec<&Expression> {
        let mut expressions = self.condition.expressions();
        expressions.extend(self.status.expressions());
        if let Some(message) = &self.message {
            expressions.extend(message.expressions());
        }
        expressions
    }

    /// Gives `None` if the reply is a success. A reply that cannot be judged is unusable.
    pub fn apply(&self, reply: &Value, scope: &Scope) -> Result<Option<Rejection>, TransportError> {
        self.evaluate(reply, scope)
            .map_err(|error| TransportError::Unusable(format!("`fail_when` cannot judge: {error}")))
    }

    fn evaluate(&self, reply: &Value, scope: &Scope) -> Result<Option<Rejection>, EvalError> {
        let scope = scope.clone().with(|extras| extras.reply = reply.clone());
        if !self.condition.is_true(&scope)? {
            return Ok(None);
        }
        let rendered = self.status.render(&scope)?;
        let Ok(status @ 400..600) = rendered.to_text().parse::<u16>() else {
            return Err(EvalError::new(format!("its `status` must be from 400 to 599, and is {rendered}")));
        };
        // A message that cannot be evaluated must not turn a certain refusal into an unknown outcome.
        let message = self.message.as_ref().and_then(|message| message.render(&scope).ok());
        Ok(Some(Rejection { status, message: message.map(|message| message.to_text().into_owned()) }))
    }
}
