//! Takes an action on one run, and says what came of it.

use std::time::SystemTime;

use axum::http::StatusCode;
use maud::html;
use stepweave::RunId;
use stepweave_durable::{Action, ActionKind, Resolution};

use super::confirm;
use super::wording::{effects, past_tense, refusal};
use crate::dashboard::buttons::confirm_address;
use crate::dashboard::cells::{text, time_of_day};
use crate::dashboard::page::Page;
use crate::dashboard::params::Params;
use crate::dashboard::run;
use crate::operations;
use crate::problem::status_of;
use crate::state::ServerState;

pub async fn act(state: &ServerState, id: RunId, kind: ActionKind, form: &Params) -> Page {
    // A browser sends each line break of a text area as two characters.
    let value = form.get("value").unwrap_or_default().replace("\r\n", "\n");
    let (status, reason) = match action_of(kind, form, &value) {
        None => (StatusCode::BAD_REQUEST, "the form does not say what to do".into()),
        Some(action) => match operations::act(state, id, &action, form.get("revision")).await {
            Err(error) => (status_of(&error), refusal(id, &error)),
            Ok(acted) => {
                let object = match kind {
                    ActionKind::Signal => "signal",
                    ActionKind::Resolve => "write",
                    _ => "run",
                };
                let notice = html! {
                    div.finding.good {
                        strong { "The " (object) " was " (past_tense(kind)) " at " (time_of_day(SystemTime::now())) "." }
                        (effects(&acted.effects))
                    }
                };
                return run::draw(state, id).await.after_action(format!("/runs/{id}"), notice);
            }
        },
    };
    // A store that could not be reached may have recorded the action all the same.
    let headline =
        if status.is_server_error() { "It is not known to have been done: " } else { "Nothing was done: " };
    let notice = html! { p.finding.bad { strong { (headline) } (text(&reason)) "." } };
    let page = if matches!(kind, ActionKind::Signal | ActionKind::Resolve) {
        // The form comes back with what was typed.
        let target = form.get("target");
        confirm::page(state, id, kind, target, &value)
            .await
            .after_action(confirm_address(id, kind, target), notice)
    } else {
        run::draw(state, id).await.after_action(format!("/runs/{id}"), notice)
    };
    page.status(status)
}

fn action_of(kind: ActionKind, form: &Params, value: &str) -> Option<Action> {
    Some(match kind {
        ActionKind::Retry => Action::Retry,
        ActionKind::Cancel => Action::Cancel,
        ActionKind::Discard => Action::Discard,
        ActionKind::Signal => Action::Signal { name: form.get("target")?.into(), json: value.into() },
        ActionKind::Resolve => {
            let resolution = match form.get("found")? {
                "applied" => Resolution::Applied(value.into()),
                "not_applied" => Resolution::NotApplied,
                _ => return None,
            };
            Action::Resolve { step: form.get("target")?.into(), resolution }
        }
        _ => return None,
    })
}
