//! Takes an action on one run: says what it will do, does it, and says what came of it.

use std::time::Duration;

use reqwest::{Method, RequestBuilder};
use serde_json::json;
use stepweave::RunId;
use stepweave_draw::text::printable;
use stepweave_durable::{Action, ActionKind, Preview, Resolution, RunStatus};

use super::api::{Api, StoredRun};
use super::confirm::{ask, is_attended};
use super::find::find;
use super::outcome::Watch;
use super::show::progress_lines;
use crate::args::ActionArgs;
use crate::exit::{CommandError, Exit};
use crate::terminal::indented;
use crate::{json_output, stderr};

const DEFAULT_WAIT: Duration = Duration::from_secs(2);

pub async fn act(
    api: &Api,
    digits: &str,
    action: &Action,
    options: &ActionArgs,
) -> Result<Exit, CommandError> {
    let id = find(api, digits).await?;
    let (preview, preview_json) = api.fetch::<Preview>(request(api, id, action, "/preview")).await?;
    // A run that cannot be shown, as when its report is damaged, can still be acted on.
    let subject = api.run(id).await.map_or_else(|_| format!("Run {id}."), |(run, _)| introduce(&run));
    stderr::info(format_args!(
        "{} {}:\n{}",
        printable(&subject),
        heading(action.kind()),
        indented(&preview.effects)
    ));
    if options.dry_run {
        stderr::info("Nothing was done, as this is a dry run.\n");
        if api.wants_json {
            json_output::print(&preview_json)?;
        }
        return Ok(Exit::Done);
    }
    let mut request = request(api, id, action, "");
    // A script has confirmed by giving the command.
    if let Some(question) = question(digits, action, &preview).filter(|_| !options.yes && is_attended()) {
        ask(question)?;
        request = request.query(&[("revision", &preview.revision)]);
    }
    api.send(request).await?;

    let watch = Watch::start(options.wait, DEFAULT_WAIT);
    let run = watch.follow(api, id).await;
    stderr::info(result(api, id, action.kind(), run.as_ref()));
    let status = run.map(|run| run.status);
    if api.wants_json {
        json_output::print(&json!({"id": id, "effects": preview.effects, "status": status}).to_string())?;
    }
    Ok(watch.exit(status))
}

fn request(api: &Api, id: RunId, action: &Action, suffix: &str) -> RequestBuilder {
    let request = api.request(Method::POST, &format!("/{id}/{}{suffix}", action.kind()));
    match action {
        Action::Signal { name, json } => request.query(&[("name", name)]).body(json.clone()),
        Action::Resolve { step, resolution: Resolution::Applied(json) } => {
            request.query(&[("step", step.as_str()), ("applied", "true")]).body(json.clone())
        }
        Action::Resolve { step, .. } => request.query(&[("step", step.as_str()), ("applied", "false")]),
        _ => request,
    }
}

fn introduce(run: &StoredRun) -> String {
    let key = run.key.as_ref().map(|key| format!(", with the key `{key}`,")).unwrap_or_default();
    let has_result = matches!(run.status, RunStatus::Succeeded | RunStatus::Degraded | RunStatus::Failed);
    format!("Run {} of {}{key} {} {}.", run.id, run.flow, if has_result { "has" } else { "is" }, run.status)
}

fn heading(kind: ActionKind) -> &'static str {
    match kind {
        ActionKind::Retry => "A retry",
        ActionKind::Cancel => "Cancelling it",
        ActionKind::Discard => "Discarding it",
        ActionKind::Signal => "The signal",
        _ => "Resolving it",
    }
}

/// Scripts that are run by hand give whole ids, so for those only a write's outcome is worth a question.
fn question(digits: &str, action: &Action, preview: &Preview) -> Option<&'static str> {
    match action.kind() {
        ActionKind::Resolve => Some("Is that what the backend shows?"),
        _ if !preview.unsafe_resends.is_empty() => {
            Some("Have you seen at the backend that it did not go through?")
        }
        _ if RunId::parse(digits).is_none() => Some("Go ahead?"),
        _ => None,
    }
}

fn result(api: &Api, id: RunId, kind: ActionKind, run: Option<&StoredRun>) -> String {
    let done = match kind {
        ActionKind::Retry => "It was retried",
        ActionKind::Cancel if run.is_some_and(StoredRun::has_outrun_cancellation) => {
            "It was told to stop too late"
        }
        ActionKind::Cancel => "It was told to stop",
        ActionKind::Discard => return "It is discarded. Nothing more will be sent for it.\n".into(),
        ActionKind::Signal => "It has the signal",
        _ => "The outcome is recorded",
    };
    let see_more = format!("For more: {}\n", api.command(&format!("show {id}")));
    let Some(run) = run else { return format!("{done}.\n{see_more}") };
    let error = indented(run.error.iter().map(|error| &error.message));
    match run.status {
        RunStatus::Succeeded | RunStatus::Degraded => format!("{done}, and the run has {}.\n", run.status),
        RunStatus::Cancelled => format!("{done}, and the run is cancelled. It owes no undo.\n"),
        RunStatus::Failed => format!("{done}, and the run has ended as failed. It owes no undo.\n{error}"),
        RunStatus::Stuck => format!("{done}, but the run is stuck:\n{error}{see_more}"),
        status => format!("{done}, and the run is {status}.\n{}{see_more}", indented(progress_lines(run))),
    }
}
