//! `stepweave runs show`.

use stepweave::{Doubt, RunProgress};
use stepweave_draw::RowLimits;
use stepweave_draw::terminal::waterfall;
use stepweave_draw::text::printable;
use stepweave_durable::{ActionKind, RunStatus};

use super::api::{Api, StoredRun, shell_word};
use super::find::find;
use super::list::describe_wait;
use crate::exit::{CommandError, Exit};
use crate::terminal::{self, FAINT, STRONG, indented, labelled};
use crate::times::with_distance;
use crate::{json_output, progress, stdout};

const MAX_STEPS: usize = 20;
/// How many signals, and how many writes in doubt, get commands of their own.
const MAX_SUGGESTED: usize = 3;

pub async fn show(api: &Api, digits: &str) -> Result<Exit, CommandError> {
    let (run, json) = api.run(find(api, digits).await?).await?;
    if api.wants_json { json_output::print(&json) } else { stdout::styled(describe(api, &run)) }?;
    Ok(Exit::Done)
}

fn describe(api: &Api, run: &StoredRun) -> String {
    let heading = printable(&format!("Run {} of {}: {}.", run.id, run.flow, run.status));
    let mut text = format!("{STRONG}{heading}{STRONG:#}\n{}", labelled(&facts(run)));
    if let Some(report) = &run.report {
        text += &format!("\n{}", waterfall(report, terminal::width(), RowLimits::TERMINAL));
    }
    let actions = run
        .actions
        .iter()
        .map(|action| format!("{}  {action}", humantime::format_rfc3339_seconds(action.at)));
    for (title, body) in [
        ("Where it is", indented(progress_lines(run))),
        ("Unknown outcomes", indented(run.progress.iter().flat_map(unknown_outcome_lines))),
        ("Actions taken", indented(actions)),
        ("What you can do", suggestions(api, run)),
    ] {
        if !body.is_empty() {
            text += &format!("\n{STRONG}{title}{STRONG:#}\n{body}");
        }
    }
    text
}

fn facts(run: &StoredRun) -> Vec<(&'static str, String)> {
    let request_id =
        run.request_id.as_ref().or(run.report.as_ref().and_then(|report| report.request_id.as_ref()));
    let facts = [
        ("Key", run.key.clone()),
        ("Request id", request_id.cloned()),
        ("Trace id", run.report.as_ref().map(|report| report.trace_id.to_string())),
        ("Submitted", Some(with_distance(&run.submitted_at))),
        ("Ended", run.ended_at.as_deref().map(with_distance)),
        ("Error", run.error.as_ref().map(|error| error.message.clone())),
        ("Cancelled", run.has_outrun_cancellation().then(|| "too late to stop it".into())),
    ];
    facts.into_iter().filter_map(|(label, value)| Some((label, value?))).collect()
}

/// The steps that a run is at, and what else holds it up.
pub fn progress_lines(run: &StoredRun) -> Vec<String> {
    let mut lines =
        run.progress.as_ref().map(|progress| progress::lines(progress, MAX_STEPS)).unwrap_or_default();
    if let Some(waiting) = run.waiting.as_ref().filter(|waiting| lines.is_empty() || waiting.is_due()) {
        lines.push(format!("the run {}", describe_wait(waiting)));
    }
    if run.status == RunStatus::Queued {
        lines.insert(0, "the run is queued, and goes on once its flow has a free slot".into());
    }
    match &run.progress {
        // Resolving a commit as not applied takes the run back before that point.
        Some(progress) if progress.is_past_commit && progress.in_doubt.is_empty() => {
            lines.push("the run is past its point of no return, so it can only go forward".into());
        }
        Some(progress) if progress.is_rolling_back && !run.status.has_ended() => {
            lines.push("the run is being undone".into());
        }
        _ => {}
    }
    lines.extend(run.incomplete.iter().map(|reason| format!("not all of the run can be shown: {reason}")));
    lines
}

fn unknown_outcome_lines(progress: &RunProgress) -> Vec<String> {
    let describe = |doubt: &Doubt| {
        let repeat =
            if doubt.is_repeatable { "Its policy allows sending it again" } else { "Look at its backend" };
        format!("{doubt} may have been applied. {repeat}; its idempotency key is {}", doubt.idempotency_key)
    };
    let mut lines = Vec::from_iter(progress.in_doubt.iter().map(describe));
    if progress.in_doubt_omitted > 0 {
        lines.push(format!("and {} more", progress.in_doubt_omitted));
    }
    lines
}

/// Commands to copy, each under the case that it is for.
fn suggestions(api: &Api, run: &StoredRun) -> String {
    let id = run.id;
    let progress = run.progress.clone().unwrap_or_default();
    let can = |kind| run.possible_actions.contains(&kind);
    let mut commands: Vec<(String, String)> = Vec::new();
    if can(ActionKind::Signal) {
        for name in progress.steps.iter().filter_map(|step| step.signal.as_deref()).take(MAX_SUGGESTED) {
            commands.push((
                "To send the signal".into(),
                format!("signal {id} {} JSON", shell_word(name, "NAME")),
            ));
        }
    }
    if can(ActionKind::Resolve) {
        for doubt in progress.in_doubt.iter().take(MAX_SUGGESTED) {
            let resolve = format!("resolve {id} {}", shell_word(&doubt.resolve_as, "STEP"));
            commands.push((
                format!("If {doubt} went through, give its value"),
                format!("{resolve} --applied JSON"),
            ));
            commands.push(("If it did not".into(), format!("{resolve} --not-applied")));
        }
    }
    let resends = progress.in_doubt.iter().any(|doubt| doubt.is_resent_by_retry && !doubt.is_repeatable);
    for (kind, case) in [
        (
            ActionKind::Retry,
            if resends { "To send again what may have gone through" } else { "Once the cause is mended" },
        ),
        (
            ActionKind::Cancel,
            if progress.is_past_commit {
                "To end its waits, which leaves it stuck"
            } else {
                "To stop it, and undo it"
            },
        ),
        (ActionKind::Discard, "Once you have put it right some other way"),
    ] {
        if can(kind) {
            commands.push((case.into(), format!("{kind} {id}")));
        }
    }
    let lines = commands.iter().map(|(case, arguments)| {
        format!("  {FAINT}{}:{FAINT:#}\n    {}\n", printable(case), api.command(arguments))
    });
    lines.collect()
}
