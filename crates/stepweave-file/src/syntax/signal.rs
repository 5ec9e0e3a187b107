//! The `signal` action, which sends a signal to a stored run.

use stepweave_expr::{Expression, Name, Template, Value, VisibleNames};

use super::keys;
use crate::headers::{headers_in, is_proof_of_identity};
use crate::mask::is_credential_variable;
use crate::reader::{Reader, Spanned, key_names};
use crate::yaml::{Entry, NodeKind};

#[derive(Debug)]
pub(crate) struct SendSignal {
    /// The name of the receiving flow. It is fixed, so that no input can choose it.
    pub flow: Spanned<String>,
    pub key: Template,
    pub caller: Option<Template>,
    pub name: Template,
    pub with: Template,
}

impl SendSignal {
    pub fn expressions(&self) -> Vec<&Expression> {
        let templates = [&self.key, &self.name, &self.with].into_iter().chain(&self.caller);
        templates.flat_map(Template::expressions).collect()
    }
}

impl Reader<'_> {
    /// Gives `None` if the action lacks a part, which has then been reported.
    pub(super) fn send_signal(
        &mut self,
        entry: &Entry,
        with: Option<&Entry>,
        names: VisibleNames<'_>,
    ) -> Option<SendSignal> {
        if !matches!(entry.node.kind, NodeKind::Map(_)) {
            self.expected(entry, "a map of `flow`, `key` and `name`")
                .help("this action sends a signal; to wait for one, write `wait: {signal: NAME}`");
            return None;
        }
        let table = self.table(entry, key_names(keys::SIGNAL));
        let [flow, key, name] = ["flow", "key", "name"].map(|part| {
            let found = table.get(part).filter(|found| !found.node.is_null());
            if found.is_none() {
                self.error(entry.key_span, format!("`signal` needs a `{part}`"))
                    .help("as in `signal: {flow: expense, key: \"${input.number}\", name: decision}`");
            }
            found
        });
        let with = with.map_or(Template::Constant(Value::Null), |with| self.template(&with.node, names));
        self.refuse_credentials(
            &with,
            "a signal is stored as it is, so it cannot hold a credential",
            "send who the sender is, and let the receiving flow use its own credentials",
        );
        Some(SendSignal {
            flow: self.plain_text(flow?),
            key: self.key_part(key?, names),
            caller: table.get("caller").map(|caller| self.key_part(caller, names)),
            name: self.signal_name(name?, names),
            with,
        })
    }

    fn key_part(&mut self, entry: &Entry, names: VisibleNames<'_>) -> Template {
        if entry.node.is_null() || matches!(entry.node.kind, NodeKind::Map(_)) {
            self.expected(entry, "text, a number or a list of those");
        }
        self.template(&entry.node, names)
    }

    /// The receiving run stores a signal, and does not know the sender's credentials, so it could not conceal them.
    pub(super) fn refuse_credentials(&mut self, template: &Template, message: &str, help: &str) {
        for found in template.uses() {
            let span = self.source.narrow(found.expression.span, found.text);
            let is_credential = match found.name {
                Name::Env(name) => is_credential_variable(name),
                // `None` is a use that can read any header.
                _ => headers_in(std::iter::once(found)).iter().any(|header| {
                    header
                        .as_ref()
                        .is_none_or(|name| name.parse().is_ok_and(|name| is_proof_of_identity(&name)))
                }),
            };
            if is_credential {
                self.error(span, message).help(help);
            }
        }
    }
}
