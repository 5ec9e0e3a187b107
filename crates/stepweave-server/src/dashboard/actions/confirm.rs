//! The page that says what an action will do to one run, and has the button that does it.

use maud::{Markup, html};
use stepweave::{RunId, StepPart};
use stepweave_durable::{Action, ActionKind, Inspection, Preview, Resolution, StoreError, StoreErrorKind};

use super::wording::{button_class, effects, refusal};
use crate::dashboard::buttons::{awaited_signals, confirm_address, doubts, verb};
use crate::dashboard::cells::{code, flow_link, run_link, sentence, status, text};
use crate::dashboard::error_pages::unreadable_run;
use crate::dashboard::page::Page;
use crate::state::ServerState;

/// Stands in a preview for the value that has yet to be typed.
const ANY_VALUE: &str = "null";

/// `target` is the signal's name or the write to resolve, and `typed` is the value of a form that was refused.
pub async fn page(
    state: &ServerState,
    id: RunId,
    kind: ActionKind,
    target: Option<&str>,
    typed: &str,
) -> Page {
    let run = match state.store.inspect(id).await {
        Ok(run) => run,
        Err(error) => return unreadable_run(&error),
    };
    let forms = Forms { state, run: &run, kind, target, typed };
    let (title, body) = match (kind, target) {
        (ActionKind::Signal, Some(name)) => {
            (html! { "Send the signal " (code(name)) }, forms.signal(name).await)
        }
        (ActionKind::Signal, None) => (html! { "Send a signal" }, choose_signal(&run)),
        (ActionKind::Resolve, Some(step)) => (html! { "Resolve " (code(step)) }, forms.resolve(step).await),
        (ActionKind::Resolve, None) => (html! { "Resolve a write" }, choose_write(&run)),
        (ActionKind::Retry, _) => (html! { "Retry this run?" }, forms.plain(Action::Retry).await),
        (ActionKind::Cancel, _) => (html! { "Cancel this run?" }, forms.plain(Action::Cancel).await),
        _ => (html! { "Discard this run?" }, forms.plain(Action::Discard).await),
    };
    let content = html! {
        div #confirm {
            h1 { (title) }
            p.subject {
                (run_link(id)) (flow_link(&run.flow)) (status(run.status))
                @if let Some(key) = &run.key { span { span.minor { "Key " } (text(key)) } }
            }
            (body)
            p #back { a href={ "/runs/" (id) } { "← Back to the run" } }
        }
    };
    Page::new(format!("{}: {}", verb(kind), run.flow), content)
}

struct Forms<'a> {
    state: &'a ServerState,
    run: &'a Inspection,
    kind: ActionKind,
    target: Option<&'a str>,
    typed: &'a str,
}

impl Forms<'_> {
    async fn plain(&self, action: Action) -> Markup {
        let preview = self.state.store.preview(self.run.id, &action).await;
        self.form("action", html! {}, &preview, verb(self.kind), false)
    }

    async fn signal(&self, name: &str) -> Markup {
        let action = Action::Signal { name: name.into(), json: ANY_VALUE.into() };
        let preview = self.state.store.preview(self.run.id, &action).await;
        let is_awaited = awaited_signals(self.run).contains(&name);
        self.form("action", self.value_field("The signal's value, as JSON"), &preview, "Send", is_awaited)
    }

    async fn resolve(&self, step: &str) -> Markup {
        let doubt = doubts(self.run).iter().find(|doubt| doubt.resolve_as == step);
        let [applied, not_applied] = [Resolution::Applied(ANY_VALUE.into()), Resolution::NotApplied]
            .map(|resolution| Action::Resolve { step: step.into(), resolution });
        let (store, id) = (&self.state.store, self.run.id);
        let (applied, not_applied) =
            tokio::join!(store.preview(id, &applied), store.preview(id, &not_applied));
        let if_applied = html! {
            h2 { "If it was applied" }
            input type="hidden" name="found" value="applied";
            @if doubt.is_none_or(|doubt| doubt.part != StepPart::Undo) {
                (self.value_field("The step's value, as JSON: what the backend would have answered"))
            } @else {
                input type="hidden" name="value" value=(ANY_VALUE);
            }
        };
        let if_not = html! {
            h2 { "If it was not applied" }
            p { "Say so only once the write can no longer arrive. One that is still on its way would stand." }
            input type="hidden" name="found" value="not_applied";
        };
        html! {
            @if let Some(doubt) = doubt {
                div.finding.warning #doubt {
                    "Nobody knows whether " (sentence(&doubt.to_string())) " took effect. Look it up in its backend first."
                    dl {
                        div { dt { "Idempotency key" } dd.id { (text(&doubt.idempotency_key)) } }
                        div { dt { "How it ended" } dd { (text(doubt.error.as_ref().map_or("it was cut off", |error| &error.message))) } }
                    }
                }
            }
            (self.form("applied", if_applied, &applied, "Resolve as applied", doubt.is_some()))
            (self.form("not-applied", if_not, &not_applied, "Resolve as not applied", false))
        }
    }

    /// A refresh leaves the field alone, so what was typed stays even if the action stops applying.
    fn value_field(&self, label: &str) -> Markup {
        html! {
            label {
                (label)
                textarea name="value" rows="5" required autocapitalize="off" spellcheck="false" data-still { (self.typed) }
            }
        }
    }

    /// The form has its button only while the action applies. With `is_target_valid`, a preview that is refused as invalid was
    /// refused for its stand-in value alone, as by a Rust flow that wants a certain type.
    fn form(
        &self,
        id: &str,
        fields: Markup,
        preview: &Result<Preview, StoreError>,
        label: &str,
        is_target_valid: bool,
    ) -> Markup {
        html! {
            form.panel.confirm id=(id) method="post" action={ "/runs/" (self.run.id) "/" (self.kind) } {
                @if let Some(target) = self.target { input type="hidden" name="target" value=(target); }
                (fields)
                @match preview {
                    Ok(preview) => {
                        h3 { "What this will do" }
                        (effects(&preview.effects))
                        (self.unsafe_resends(preview))
                        // A refresh may change the preview just before a click, so the first one's revision stays.
                        input type="hidden" name="revision" value=(preview.revision) data-still;
                        @let is_unsafe = !preview.unsafe_resends.is_empty();
                        // A button that has the focus must not turn into a more dangerous one.
                        button class=(button_class(self.kind, is_unsafe)) data-key=(is_unsafe) {
                            @if is_unsafe { "Send again, though it may have gone through" } @else { (label) }
                        }
                    }
                    Err(error) if is_target_valid && error.kind() == StoreErrorKind::Invalid => {
                        p.effects { "The run goes on with this value, if it is of the type that the flow wants." }
                        button.action { (label) }
                    }
                    Err(error) => p.finding.warning.refusal {
                        strong { "This cannot be done: " } (text(&refusal(self.run.id, error))) "."
                    },
                }
            }
        }
    }

    fn unsafe_resends(&self, preview: &Preview) -> Markup {
        html! {
            @if let [first, ..] = &preview.unsafe_resends[..] {
                p.finding.bad.unsafe-resends {
                    strong { "It may be applied twice. " }
                    "If the backend can tell you what became of " (sentence(&first.to_string())) ", "
                    a href=(confirm_address(self.run.id, ActionKind::Resolve, Some(&first.resolve_as))) { "resolve it" }
                    " instead."
                }
            }
        }
    }
}

fn choose_signal(run: &Inspection) -> Markup {
    html! {
        form.panel.confirm #choose action=(confirm_address(run.id, ActionKind::Signal, None)) {
            @if !awaited_signals(run).is_empty() {
                h3 { "It waits for" }
                ul.effects { @for name in awaited_signals(run) {
                    li { a href=(confirm_address(run.id, ActionKind::Signal, Some(name))) { (code(name)) } }
                } }
            }
            label { "The signal's name. One that comes before its wait is kept for it." input name="target" required autocapitalize="off"; }
            @if !run.status.has_ended() { button { "Next" } }
            @else { p.finding.warning.refusal { "This run takes no signal now." } }
        }
    }
}

fn choose_write(run: &Inspection) -> Markup {
    html! {
        div.panel.confirm #choose {
            @if doubts(run).is_empty() { p.finding.warning.refusal { "This run has no write whose outcome is unknown." } }
            @else {
                h3 { "These may have been applied" }
                ul.effects { @for doubt in doubts(run) {
                    li { a href=(confirm_address(run.id, ActionKind::Resolve, Some(&doubt.resolve_as))) { (sentence(&doubt.to_string())) } }
                } }
            }
        }
    }
}
