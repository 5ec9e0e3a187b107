//! Retries, cancels or discards the runs that match filters. It acts on just the runs that it has shown, and on each only
//! if that is still as it was shown.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use reqwest::Method;
use serde::{Deserialize, Serialize};
use serde_json::json;
use stepweave::RunId;
use stepweave_draw::text::counted;
use stepweave_durable::{Action, ActionKind, Preview, RunStatus};

use super::api::Api;
use super::confirm::ask;
use super::outcome::Watch;
use crate::args::TargetArgs;
use crate::exit::{CommandError, Exit};
use crate::terminal::indented;
use crate::{json_output, stderr};

/// The server previews up to 10,000 runs for one request.
const TIMEOUT: Duration = Duration::from_secs(600);
const RUNS_PER_REQUEST: usize = 1000;
const DEFAULT_WAIT: Duration = Duration::from_secs(10);
const CONCURRENT_POLLS: usize = 8;
const MAX_GROUPS: usize = 8;

/// What the server answers about many runs, in a preview or after an action.
#[derive(Deserialize, Serialize)]
struct Batch<T> {
    count: usize,
    runs: Vec<T>,
    refused: Vec<Refusal>,
    has_more: bool,
}

#[derive(Deserialize, Serialize)]
struct Selected {
    id: RunId,
    #[serde(flatten)]
    preview: Preview,
}

#[derive(Deserialize, Serialize)]
struct Done {
    id: RunId,
    status: RunStatus,
}

#[derive(Deserialize, Serialize)]
struct Refusal {
    id: RunId,
    reason: String,
    is_final: bool,
    /// The run was left out only because it would resend a write that may have been applied.
    needs_resend: bool,
}

pub async fn act(
    api: &Api,
    target: &TargetArgs,
    action: &Action,
    resend: bool,
) -> Result<Exit, CommandError> {
    let kind = action.kind();
    let mut request = api.request(Method::POST, &format!("/{kind}/preview")).timeout(TIMEOUT);
    request = request.query(&target.filter).query(&[("all", target.all)]);
    if resend {
        request = request.query(&[("resend", true)]);
    }
    let (selection, _) = api.fetch::<Batch<Selected>>(request).await?;
    stderr::info(describe(kind, &selection));
    if selection.runs.is_empty() || target.options.dry_run {
        if !selection.runs.is_empty() {
            stderr::info("Nothing was done, as this is a dry run.\n");
        }
        print_json(api, &selection)?;
        // It is no error that nothing matches, so that a script can be run again.
        let is_refused = selection.runs.is_empty() && !selection.refused.is_empty();
        return Ok(if is_refused { refusal_exit(&selection.refused) } else { Exit::Done });
    }
    if !target.options.yes {
        ask(&format!("Go ahead, and {kind} {}?", counted(selection.count, "run")))?;
    }

    let mut result = take_action(api, kind, &selection.runs).await;
    stderr::info(format_args!("{} {}.\n", counted(result.count, "run"), past_tense(kind, result.count)));
    stderr::info(describe_refusals(&result.refused, "left out since the preview"));
    let watch = Watch::start(target.options.wait, DEFAULT_WAIT);
    if kind != ActionKind::Discard && !watch.is_over() && !result.runs.is_empty() {
        follow(api, &watch, &mut result.runs).await;
    }
    if selection.has_more {
        stderr::info(
            "More runs match. Give the command again for those, with --until if these still match.\n",
        );
    }
    result.refused.extend(selection.refused);
    result.has_more = selection.has_more;
    print_json(api, &result)?;
    Ok(if result.runs.is_empty() {
        refusal_exit(&result.refused)
    } else if result.has_more || !result.refused.is_empty() {
        Exit::Partial
    } else {
        result.runs.iter().map(|run| watch.exit(Some(run.status))).max().unwrap_or(Exit::Done)
    })
}

fn describe(kind: ActionKind, selection: &Batch<Selected>) -> String {
    let mut left_out = describe_refusals(&selection.refused, "left out");
    if selection.refused.iter().any(|refusal| refusal.needs_resend) {
        left_out += "Look for such a write at its backend, and use `stepweave runs resolve`. --resend sends it again.\n";
    }
    if selection.runs.is_empty() {
        return format!("There is no run to {kind}.\n{left_out}");
    }
    let effects = grouped(selection.runs.iter().map(|run| (run.id, run.preview.to_string())));
    let first = if selection.has_more { ", which are the newest of more" } else { "" };
    let mut text = format!("{} to {kind}{first}:\n{effects}{left_out}", counted(selection.count, "run"));
    let in_doubt = selection.runs.iter().filter(|run| !run.preview.unsafe_resends.is_empty()).count();
    if in_doubt > 0 {
        text += &format!(
            "Take care: {} would send a write again that may have been applied, and so may apply it twice.\n",
            counted(in_doubt, "run")
        );
    }
    text
}

fn describe_refusals(refused: &[Refusal], what_happens: &str) -> String {
    if refused.is_empty() {
        return String::new();
    }
    let reasons = refused.iter().map(|Refusal { id, reason, .. }| {
        let reason = reason.strip_prefix(&format!("run {id} ")).unwrap_or(reason);
        (*id, reason.replace(&id.to_string(), "ID"))
    });
    format!("{} {what_happens}:\n{}", counted(refused.len(), "run"), grouped(reasons))
}

/// One line for each text, the commonest first, with how many runs have it and the first of them.
fn grouped(texts: impl Iterator<Item = (RunId, String)>) -> String {
    let mut groups = BTreeMap::new();
    for (id, text) in texts {
        groups.entry(text).or_insert((0, id)).0 += 1;
    }
    let mut groups = Vec::from_iter(groups);
    groups.sort_by_key(|(_, (count, _))| Reverse(*count));
    let others: usize = groups.iter().skip(MAX_GROUPS).map(|(_, (count, _))| count).sum();
    let lines = groups.iter().take(MAX_GROUPS).map(|(text, (count, id))| match count {
        1 => format!("{id}: {text}"),
        _ => format!("{id} and {} more: {text}", count - 1),
    });
    indented(lines.chain((others > 0).then(|| format!("and {others} more, which --dry-run --json lists"))))
}

/// A request that fails is the last, and the runs from there on count as refused.
async fn take_action(api: &Api, kind: ActionKind, runs: &[Selected]) -> Batch<Done> {
    let mut result = Batch { count: 0, runs: Vec::new(), refused: Vec::new(), has_more: false };
    for (number, chunk) in runs.chunks(RUNS_PER_REQUEST).enumerate() {
        let listed =
            Vec::from_iter(chunk.iter().map(|run| json!({"id": run.id, "revision": run.preview.revision})));
        let request = api.request(Method::POST, &format!("/{kind}")).timeout(TIMEOUT);
        match api.fetch::<Batch<Done>>(request.body(json!({"runs": listed}).to_string())).await {
            Ok((batch, _)) => {
                result.runs.extend(batch.runs);
                result.refused.extend(batch.refused);
            }
            Err(error) => {
                error.print();
                let reason = "the server did not say whether it acted";
                let rest = runs[number * RUNS_PER_REQUEST..].iter();
                result.refused.extend(rest.map(|run| Refusal {
                    id: run.id,
                    reason: reason.into(),
                    is_final: false,
                    needs_resend: false,
                }));
                break;
            }
        }
    }
    result.count = result.runs.len();
    result
}

/// Brings each run's status up to date, and says how many have which.
async fn follow(api: &Api, watch: &Watch, runs: &mut [Done]) {
    let polls = stream::iter(runs).map(|run| async move {
        let seen = watch.follow(api, run.id).await;
        run.status = seen.as_ref().map_or(run.status, |seen| seen.status);
        (run.id, seen.map_or_else(|| "not seen to end yet".into(), |seen| seen.status.to_string()))
    });
    let outcomes: Vec<_> = polls.buffer_unordered(CONCURRENT_POLLS).collect().await;
    stderr::info(format_args!("What came of it:\n{}", grouped(outcomes.into_iter())));
}

fn past_tense(kind: ActionKind, count: usize) -> String {
    let verb = match kind {
        ActionKind::Retry => "retried",
        ActionKind::Cancel => "told to stop",
        _ => "discarded",
    };
    format!("{} {verb}", if count == 1 { "was" } else { "were" })
}

fn refusal_exit(refused: &[Refusal]) -> Exit {
    if refused.iter().all(|refusal| refusal.is_final) { Exit::Refused } else { Exit::Failed }
}

fn print_json(api: &Api, batch: &impl Serialize) -> Result<(), CommandError> {
    if api.wants_json { json_output::print(&json!(batch).to_string()) } else { Ok(()) }
}
