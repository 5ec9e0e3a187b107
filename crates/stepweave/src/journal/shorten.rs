//! Removes the entries that later ones have made needless, so that pauses, restarts and rounds cannot grow a journal
//! for ever.
//!
//! A pause stands for all the earlier pauses of its action, and for the beginnings between them. A restart stands for
//! all earlier restarts, and a checkpoint for the round that it drops. The journal
//! replays alike with or without what is removed.

use std::collections::HashMap;

use super::dropped_rounds::of_dropped_rounds;
use super::entry::{Entry, Event, add_attempts};

/// Rewriting a journal is not worth it for fewer needless entries than this.
const FEWEST_TO_REWRITE: usize = 64;

/// An entry that a later one stands for.
struct Superseded {
    index: usize,
    /// The later pause, which takes over this entry's attempts.
    by: Option<usize>,
}

/// The same journal without the pauses, restarts and rounds that later entries stand for.
pub fn shorten_journal(entries: Vec<Entry>) -> Vec<Entry> {
    let superseded = find_superseded(&entries);
    let mut entries = Vec::from_iter(entries.into_iter().map(Some));
    for Superseded { index, by } in superseded {
        let removed = entries[index].take();
        if let (Some(mut removed), Some(later)) = (removed, by.and_then(|by| entries[by].as_mut())) {
            add_attempts(&mut removed.attempts, std::mem::take(&mut later.attempts));
            later.attempts = removed.attempts;
        }
    }
    entries.into_iter().flatten().collect()
}

/// Whether so much of the journal is needless that rewriting it costs no more than writing that part did.
pub(super) fn is_worth_shortening(entries: &[Entry]) -> bool {
    let least = FEWEST_TO_REWRITE.max(entries.len() / 4);
    entries.len() > least && find_superseded(entries).len() >= least
}

/// Lists an action's pauses in their order, so that each has its attempts by the time it hands them on.
fn find_superseded(entries: &[Entry]) -> Vec<Superseded> {
    let mut superseded = Vec::new();
    let mut last_restart = None;
    // For a step's work or its undo: its last pause, and the beginnings since.
    let mut paused = HashMap::<(&str, bool), (usize, Vec<usize>)>::new();
    for (index, (entry, is_dropped)) in entries.iter().zip(of_dropped_rounds(entries)).enumerate() {
        let action = (entry.step.as_str(), matches!(entry.event, Event::UndoBegan | Event::UndoPaused(_)));
        match entry.event {
            _ if is_dropped => superseded.push(Superseded { index, by: None }),
            Event::Paused(_) | Event::UndoPaused(_) => {
                if let Some((pause, beginnings)) = paused.insert(action, (index, Vec::new())) {
                    superseded.push(Superseded { index: pause, by: Some(index) });
                    superseded.extend(beginnings.into_iter().map(|index| Superseded { index, by: None }));
                }
            }
            Event::Began | Event::UndoBegan => {
                if let Some((_, beginnings)) = paused.get_mut(&action) {
                    beginnings.push(index);
                }
            }
            Event::Resumed => {
                superseded.extend(last_restart.replace(index).map(|index| Superseded { index, by: None }));
            }
            // An action that an operator retries begins again, with no attempts.
            Event::Retried => paused.clear(),
            _ => {}
        }
    }
    superseded
}
