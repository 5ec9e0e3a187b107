//! The words that the pages of actions share.

use maud::{Markup, html};
use stepweave::RunId;
use stepweave_durable::{ActionKind, StoreError};

use crate::dashboard::cells::sentence;

pub fn past_tense(kind: ActionKind) -> &'static str {
    match kind {
        ActionKind::Retry => "retried",
        ActionKind::Cancel => "asked to cancel",
        ActionKind::Discard => "discarded",
        ActionKind::Signal => "sent",
        _ => "resolved",
    }
}

/// Why an action was refused, without the run's id, so that equal reasons read the same.
pub fn refusal(id: RunId, error: &StoreError) -> String {
    error.to_string().replacen(&format!("run {id}"), "the run", 1)
}

pub fn effects(effects: &[String]) -> Markup {
    html! { ul.effects { @for effect in effects { li { (sentence(effect)) } } } }
}

/// The classes of the button that takes an action. One that gives something up, or may do harm, is red.
pub fn button_class(kind: ActionKind, is_unsafe: bool) -> &'static str {
    if is_unsafe || matches!(kind, ActionKind::Cancel | ActionKind::Discard) {
        "action danger"
    } else {
        "action"
    }
}
