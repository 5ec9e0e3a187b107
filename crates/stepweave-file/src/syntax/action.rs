//! What a step or an undo does: a connector's call, or one of the actions that need no backend.

use std::sync::{Arc, OnceLock};

use stepweave_expr::{Expression, Span, Template, Value, VisibleNames, quoted};

use super::{Definition, Effect, SendSignal, Wait, keys};
use crate::connector::{Call, DEFAULT_FAIL_STATUS};
use crate::protocols::CONNECTORS;

use crate::reader::{KeySpec, Reader, Spanned, Table, has_key, key_names};
use crate::yaml::{Entry, Node, NodeKind};

#[derive(Debug)]
pub(crate) enum Action {
    /// A call to a backend, such as `get` or `post`.
    Connector(Call),
    Value(Template),
    Fail {
        message: Template,
        status: u16,
    },
    Flow(NestedFlow),
    /// The key `call`, which names a registered Rust function.
    Function {
        name: Spanned<String>,
        with: Template,
        effect: Effect,
    },
    Wait(Wait),
    Signal(Box<SendSignal>),
    /// Ends the flow with this output.
    Return(Template),
}

#[derive(Debug)]
pub(crate) struct NestedFlow {
    pub path: Spanned<String>,
    pub with: Spanned<Template>,
    /// The file at `path`, once it has been read.
    pub file: OnceLock<Arc<Definition>>,
    /// Caches the strongest effect of that file's steps.
    pub effect: OnceLock<Effect>,
}

impl Action {
    pub fn connector_call(&self) -> Option<&Call> {
        if let Self::Connector(call) = self { Some(call) } else { None }
    }

    /// The file that a `flow` action runs.
    pub fn nested(&self) -> Option<&Arc<Definition>> {
        if let Self::Flow(nested) = self { nested.file.get() } else { None }
    }

    pub fn expressions(&self) -> Vec<&Expression> {
        match self {
            Self::Connector(call) => call.expressions(),
            Self::Value(template)
            | Self::Return(template)
            | Self::Fail { message: template, .. }
            | Self::Function { with: template, .. } => template.expressions(),
            Self::Flow(nested) => nested.with.value.expressions(),
            Self::Wait(wait) => wait.template().map(Template::expressions).unwrap_or_default(),
            Self::Signal(signal) => signal.expressions(),
        }
    }

    fn accepts_read_only(&self) -> bool {
        match self {
            Self::Connector(call) => call.definition().accepts_read_only(),
            Self::Function { .. } => true,
            Self::Value(_) | Self::Fail { .. } | Self::Flow(_) => false,
            Self::Wait(_) | Self::Signal(_) | Self::Return(_) => false,
        }
    }
}

impl Reader<'_> {
    /// Reads the action of `owner`, which is a step or an undo. `read_only` is the owner's setting.
    pub(super) fn action(
        &mut self,
        owner: &Entry,
        table: Table<'_>,
        read_only: Option<bool>,
        names: VisibleNames<'_>,
    ) -> Action {
        let Some(entry) = self.action_entry(owner, table) else {
            return Action::Value(Template::Constant(Value::Null));
        };
        let connector = CONNECTORS.iter().find(|connector| has_key(connector.actions, &entry.key));
        let (action, options): (Action, &[KeySpec]) = match (connector, &*entry.key) {
            (Some(connector), _) => {
                (Action::Connector(connector.parse(self, entry, table, read_only, names)), connector.options)
            }
            (None, "value") => (Action::Value(self.template(&entry.node, names)), &[]),
            (None, "fail") => (self.fail(entry, names), &[]),
            (None, "flow") => (Action::Flow(self.nested_flow(entry, table.get("with"), names)), keys::WITH),
            (None, "call") => (self.function(entry, table.get("with"), read_only, names), keys::WITH),
            (None, "wait") => (Action::Wait(self.wait(entry, names)), &[]),
            (None, "signal") => match self.send_signal(entry, table.get("with"), names) {
                Some(signal) => (Action::Signal(Box::new(signal)), keys::WITH),
                None => (Action::Value(Template::Constant(Value::Null)), keys::WITH),
            },
            (None, "return") => (Action::Return(self.template(&entry.node, names)), &[]),
            (None, other) => unreachable!("`{other}` is listed as an action, but nothing reads it"),
        };
        for option in table.0.iter().filter(|option| has_key(&keys::ACTION_OPTIONS, &option.key)) {
            if !has_key(options, &option.key) {
                self.error(option.key_span, format!("`{}` does not go with `{}`", option.key, entry.key));
            }
        }
        if let Some(flag) = table.get("read_only")
            && !action.accepts_read_only()
        {
            self.error(flag.key_span, format!("`read_only` does not go with `{}`", entry.key))
                .help("it is for `post` and `call`, and for a `get` that writes");
        }
        action
    }

    /// Reports a `wait` or a `return` as the action of `what`, which is not one of the flow's main steps.
    pub(super) fn refuse_control(&mut self, action: &Action, table: Table<'_>, what: &str) {
        let (key, help) = match action {
            Action::Wait(_) => ("wait", "to try again later, give it a `retry` and a long `timeout`"),
            Action::Return(_) => ("return", "only a step under `steps` can end the flow"),
            _ => return,
        };
        if let Some(entry) = table.get(key) {
            self.error(entry.key_span, format!("{what} cannot {key}")).help(help);
        }
    }

    /// Finds the entry that names the action, and reports if there is none or more than one.
    fn action_entry<'n>(&mut self, owner: &Entry, table: Table<'n>) -> Option<&'n Entry> {
        let mut actions = table.0.iter().filter(|entry| has_key(&keys::ACTIONS, &entry.key));
        let Some(first) = actions.next() else {
            // A misspelt action or a step that is no map has been reported already.
            let all_known = table.0.iter().all(|entry| has_key(&keys::STEP, &entry.key));
            if all_known && (owner.node.is_null() || matches!(owner.node.kind, NodeKind::Map(_))) {
                self.error(owner.key_span, format!("`{}` has no action", owner.key))
                    .help(format!("give it one of {}", quoted(key_names(&keys::ACTIONS))));
            }
            return None;
        };
        for extra in actions {
            let message = format!("`{}` has two actions, `{}` and `{}`", owner.key, first.key, extra.key);
            self.error(extra.key_span, message);
        }
        Some(first)
    }

    /// Reads text that holds no expression. It is empty if the entry is wrong.
    pub(super) fn plain_text(&mut self, entry: &Entry) -> Spanned<String> {
        let read = |node: &Node| node.text().filter(|text| !text.contains("${")).map(str::to_owned);
        self.setting(Some(entry), "plain text", read)
            .unwrap_or(Spanned { value: String::new(), span: entry.key_span })
    }

    fn function(
        &mut self,
        entry: &Entry,
        with: Option<&Entry>,
        read_only: Option<bool>,
        names: VisibleNames<'_>,
    ) -> Action {
        let with = with.map_or(Template::Constant(Value::Null), |with| self.template(&with.node, names));
        Action::Function { name: self.plain_text(entry), with, effect: Effect::of_function(read_only) }
    }

    pub(super) fn nested_flow(
        &mut self,
        entry: &Entry,
        with: Option<&Entry>,
        names: VisibleNames<'_>,
    ) -> NestedFlow {
        let value = self.object(with, names).unwrap_or_else(|| Template::Constant(Value::object::<&str>([])));
        let span =
            with.map_or(entry.node.span, |with| Span { start: with.key_span.start, end: with.node.span.end });
        NestedFlow {
            path: self.plain_text(entry),
            with: Spanned { value, span },
            file: OnceLock::new(),
            effect: OnceLock::new(),
        }
    }

    fn fail(&mut self, entry: &Entry, names: VisibleNames<'_>) -> Action {
        let (message, status) = if matches!(entry.node.kind, NodeKind::Map(_)) {
            let table = self.table(entry, key_names(keys::FAIL));
            (table.get("message"), table.get("status"))
        } else {
            (Some(entry), None)
        };
        let message = match message {
            Some(message) if !message.node.is_null() => self.template(&message.node, names),
            _ => {
                self.error(entry.key_span, "`fail` needs a `message`");
                Template::Constant(Value::Null)
            }
        };
        Action::Fail { message, status: self.status(status, 400, 599).unwrap_or(DEFAULT_FAIL_STATUS) }
    }
}
