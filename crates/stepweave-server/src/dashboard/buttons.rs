//! The buttons that lead to an action's page. None of them acts: that page first says what the action will do.

use maud::{Markup, html};
use stepweave::{Doubt, RunId};
use stepweave_durable::{ActionKind, Inspection};

use super::params::address;

pub fn verb(kind: ActionKind) -> &'static str {
    match kind {
        ActionKind::Retry => "Retry",
        ActionKind::Cancel => "Cancel",
        ActionKind::Discard => "Discard",
        ActionKind::Signal => "Send a signal",
        ActionKind::Resolve => "Resolve",
        _ => kind.as_str(),
    }
}

/// The address of an action's page. `target` is the signal's name, or the write to resolve.
pub fn confirm_address(id: RunId, kind: ActionKind, target: Option<&str>) -> String {
    address(&format!("/runs/{id}/confirm/{kind}"), target.map(|target| ("target", target)))
}

pub fn button(id: RunId, kind: ActionKind, target: Option<&str>, is_primary: bool) -> Markup {
    html! { a.action.secondary[!is_primary] href=(confirm_address(id, kind, target)) { (verb(kind)) "…" } }
}

/// A button for each of these actions that applies to the run. The one that an operator should think of first stands out.
pub fn buttons(run: &Inspection, wanted: &[ActionKind]) -> Markup {
    let (signals, doubts) = (awaited_signals(run), doubts(run));
    let possible = Vec::from_iter(wanted.iter().copied().filter(|kind| run.possible_actions.contains(kind)));
    html! {
        span.buttons { @for &kind in &possible {
            @match kind {
                ActionKind::Signal => (button(run.id, kind, only(&signals).copied(), !signals.is_empty())),
                ActionKind::Resolve => (button(run.id, kind, only(doubts).map(|doubt| &*doubt.resolve_as), true)),
                ActionKind::Retry => (button(run.id, kind, None, doubts.iter().all(|doubt| doubt.is_repeatable || !doubt.is_resent_by_retry))),
                _ => (button(run.id, kind, None, false)),
            }
        } }
    }
}

fn only<T>(items: &[T]) -> Option<&T> {
    items.first().filter(|_| items.len() == 1)
}

/// The names of the signals that the run is waiting for.
pub fn awaited_signals(run: &Inspection) -> Vec<&str> {
    let of_steps = run.progress.iter().flat_map(|progress| &progress.steps).flat_map(|step| &step.signal);
    let mut names = Vec::from_iter(
        of_steps.chain(run.waiting.iter().flat_map(|waiting| &waiting.signals)).map(String::as_str),
    );
    names.sort_unstable();
    names.dedup();
    names
}

pub fn doubts(run: &Inspection) -> &[Doubt] {
    run.progress.as_ref().map_or(&[], |progress| &progress.in_doubt)
}
