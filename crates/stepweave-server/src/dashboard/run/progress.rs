//! Where a run is that has not ended, and which writes a stuck one is unsure of.

use std::time::SystemTime;

use maud::{Markup, html};
use stepweave::{Doubt, ItemCounts, StepPart, StepProgress, StepState};
use stepweave_draw::StatusColor;
use stepweave_durable::{ActionKind, Inspection, RunStatus};

use crate::dashboard::buttons::button;
use crate::dashboard::cells::{awaited, code, dash, moment, reason, relative, sentence, text};
use crate::dashboard::page::section;
use crate::dashboard::table::Cell::{Buttons, Labelled, Plain, Wide};
use crate::dashboard::table::{Row, table};

/// Says in a sentence each what holds the run up, and what that means for it.
pub fn findings(run: &Inspection) -> Markup {
    let progress = run.progress.as_ref().filter(|_| !run.status.has_ended());
    let cancellation = progress.and_then(|progress| progress.cancellation.as_ref());
    let is_held_up = cancellation.is_some_and(|cancellation| !cancellation.waits_for.is_empty());
    let has_steps = progress.is_some_and(|progress| !progress.steps.is_empty());
    html! {
        @if let Some(cancellation) = cancellation {
            p.finding.warning #cancellation {
                strong { "It is being cancelled" }
                @if is_held_up { ", but " (sentence(&cancellation.to_string())) } "."
            }
        }
        @if !is_held_up && progress.is_some_and(|progress| progress.is_rolling_back) {
            p.finding.warning #rolling-back { "What it has done is being undone." }
        }
        @if progress.is_some_and(|progress| progress.is_past_commit) {
            p.finding.active #past-commit { "It is past its point of no return, so nothing will be undone." }
        }
        @if run.status == RunStatus::Queued { p.finding.active #in-queue { "It is queued, and waits for its turn." } }
        // Only the table of steps can tell a timer from a retry.
        @if let Some(waiting) = &run.waiting && (!has_steps || !waiting.signals.is_empty()) {
            p.finding.active #waits-for { "It waits for " (awaited(waiting)) "." }
        }
        @if let Some(why) = &run.incomplete {
            p.finding.warning #incomplete { "Its waterfall cannot be drawn: " (text(why)) "." }
        }
    }
}

pub fn sections(run: &Inspection) -> Markup {
    let Some(progress) = &run.progress else { return html! {} };
    let more = |count: usize| html! { @if count > 0 { "and " (count) " more" } };
    let steps = progress.steps.iter().map(|step| step_row(run, step));
    let doubts = progress.in_doubt.iter().map(|doubt| doubt_row(run, doubt));
    html! {
        // The findings of a stuck run's report already name the steps that it is at.
        @if !run.status.has_ended() && run.started_at.is_some() && !progress.steps.is_empty() {
            (section("progress", "Where it is", more(progress.steps_omitted), table(steps)))
        }
        @if !progress.in_doubt.is_empty() {
            @let remark = html! { span { "look each up in its backend" } span { (more(progress.in_doubt_omitted)) } };
            (section("in-doubt", "Writes that may have been applied", remark, table(doubts)))
        }
    }
}

fn name(step: &str, part: StepPart) -> Markup {
    html! { @if part != StepPart::Work { (part) " of " } strong { (text(step)) } }
}

fn step_row(run: &Inspection, step: &StepProgress) -> Row {
    let color = match step.state {
        StepState::Retrying => StatusColor::Warning,
        StepState::Failed => StatusColor::Bad,
        StepState::Queued => StatusColor::Faint,
        _ => StatusColor::Active,
    };
    let signal = step.signal.as_deref().filter(|_| run.possible_actions.contains(&ActionKind::Signal));
    Row::new(format!("{} {}", step.part, step.name))
        .cell(Plain, "Step", name(&step.name, step.part))
        .changing(
            Plain,
            "State",
            html! { span.colored.(color.class()) { (color.symbol()) " " (step.state) } },
        )
        .cell(Labelled, "Began", step.since.map_or_else(dash, relative))
        .changing(Wide, "Detail", detail(step))
        .changing(
            Buttons,
            "",
            html! { @if signal.is_some() { (button(run.id, ActionKind::Signal, signal, false)) } },
        )
}

fn detail(step: &StepProgress) -> Markup {
    let due = |words: &str, time: Option<SystemTime>| html! { @if let Some(time) = time { (words) (moment(time)) } };
    html! {
        @if let Some(ItemCounts { total, done, failed, .. }) = step.items {
            progress value=(done) max=(total.max(1)) aria-hidden="true" {}
            (done) " of " (total) " items done"
            @if failed > 0 { span.colored.bad { ", " (failed) " failed" } }
        } @else if let Some(rounds) = step.rounds {
            @if step.state == StepState::Waiting { "round " (u64::from(rounds) + 1) (due(" begins ", step.until)) }
            @else { "in round " (rounds.max(1)) }
        } @else if let Some(signal) = &step.signal {
            "for the signal " (code(signal)) (due("; it times out ", step.until))
        } @else if step.state == StepState::Waiting {
            "for a timer" (due(", which is due ", step.until))
        } @else if step.state == StepState::Retrying {
            "attempt " (u64::from(step.attempt) + 1) (due(" is due ", step.next_retry))
        } @else if step.attempt > 0 {
            "attempt " (step.attempt)
        }
        @if let Some(error) = &step.last_error { (reason(None, &format!("last error: {}", error.message))) }
    }
}

fn doubt_row(run: &Inspection, doubt: &Doubt) -> Row {
    let can_resolve = run.possible_actions.contains(&ActionKind::Resolve);
    let ending = doubt.error.as_ref().map_or("it was cut off", |error| &error.message);
    Row::new(&doubt.resolve_as)
        .cell(Plain, "Write", name(&doubt.step, doubt.part))
        .cell(Labelled, "Idempotency key", html! { span.id { (text(&doubt.idempotency_key)) } })
        .cell(Wide, "How it ended", reason(None, ending))
        .changing(Buttons, "", html! { @if can_resolve { (button(run.id, ActionKind::Resolve, Some(&doubt.resolve_as), false)) } })
}
