//! Finds the entries of the rounds that loops have dropped.
//!
//! A round's first entry says whether it drops the round before, and holds all that the run needs of that one. So this
//! needs neither a machine nor any value, and works on a journal whose texts are encrypted.

use std::collections::{HashMap, HashSet};

use super::entry::{Entry, Event};

/// For each entry, whether it belongs to a dropped round. The pause after a round belongs to that round.
pub(super) fn of_dropped_rounds(entries: &[Entry]) -> Vec<bool> {
    let dropped: HashSet<(&str, u32)> =
        HashSet::from_iter(entries.iter().filter_map(|entry| match &entry.event {
            Event::Round(start) if start.drops_previous => Some((&*entry.step, start.number.checked_sub(1)?)),
            _ => None,
        }));
    if dropped.is_empty() {
        return vec![false; entries.len()];
    }
    let mut latest_rounds = HashMap::new();
    Vec::from_iter(entries.iter().map(|entry| {
        let path = &*entry.step;
        let own_round = match &entry.event {
            Event::Round(start) => {
                latest_rounds.insert(path, start.number);
                Some(start.number)
            }
            Event::Delayed(_) => latest_rounds.get(path).copied(),
            _ => None,
        };
        own_round
            .map(|number| (path, number))
            .into_iter()
            .chain(numbers_in(path))
            .any(|round| dropped.contains(&round))
    }))
}

/// Each number in a path, with the path before it. In `sync/7/rows/2` those are `(sync, 7)` and `(sync/7/rows, 2)`.
pub(super) fn numbers_in(path: &str) -> impl Iterator<Item = (&str, u32)> {
    path.match_indices('/').filter_map(|(slash, _)| {
        let number = path[slash + 1..].split('/').next()?.parse().ok()?;
        Some((&path[..slash], number))
    })
}
