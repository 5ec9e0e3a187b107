//! Samples the length of each pool's queue and of each flow's stored backlog, and tells which way they are going.

use std::collections::{HashMap, VecDeque};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use stepweave_durable::{Query, RunStatus, Store, StoreError};
use stepweave_file::unstable::serving::Generation;

use super::locked;
use super::window::WINDOW;

pub const SAMPLE_INTERVAL: Duration = Duration::from_secs(2);
pub const MAX_SAMPLES: usize = (WINDOW.as_secs() / SAMPLE_INTERVAL.as_secs()) as usize;
const SAMPLES_PER_MINUTE: usize = (60 / SAMPLE_INTERVAL.as_secs()) as usize;
/// A queue that was empty within this many samples has only had a burst.
const SUSTAINED_SAMPLES: usize = 3;
/// How many queued runs a sample lists, to learn which flows have any.
const NEWEST_QUEUED: usize = 50;

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Queue {
    /// The calls that wait for a slot of the pool with this name.
    Pool(String),
    /// The stored runs of this flow that wait to begin.
    Backlog(String),
}

/// Which way a queue has gone in the last minute, from the best to the worst.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trend {
    Empty,
    Shrinking,
    Steady,
    /// It was empty a few seconds ago.
    Burst,
    /// It is this much longer than at its shortest.
    Growing(usize),
}

#[derive(Default)]
pub struct QueueHistory {
    /// Samples of each queue's length, oldest first.
    samples: Mutex<HashMap<Queue, VecDeque<usize>>>,
    rounds: AtomicUsize,
}

impl QueueHistory {
    /// Takes one sample of each queue. If the store does not answer in time, the backlogs get none.
    pub async fn sample(&self, generation: &Generation, store: &Store) {
        let pools = generation.pools();
        let flows = Vec::from_iter(generation.flows.iter().map(|file| file.flow.name()));
        let backlogs = tokio::time::timeout(SAMPLE_INTERVAL, self.backlogs(store, &flows)).await;
        let backlogs = backlogs.ok().and_then(Result::ok).unwrap_or_default();
        let of_backlogs = flows.iter().map(|&flow| Queue::Backlog(flow.into())).zip(backlogs);
        let of_pools = pools
            .iter()
            .map(|declared| (Queue::Pool(declared.pool.name().into()), declared.pool.stats().queued));
        let mut queues = locked(&self.samples);
        queues.retain(|queue, _| match queue {
            Queue::Pool(name) => pools.iter().any(|declared| declared.pool.name() == name),
            Queue::Backlog(name) => flows.contains(&&**name),
        });
        for (queue, length) in of_pools.chain(of_backlogs) {
            let lengths = queues.entry(queue).or_default();
            lengths.push_back(length);
            lengths.drain(..lengths.len().saturating_sub(MAX_SAMPLES - 1));
        }
    }

    pub fn samples(&self, queue: &Queue) -> Vec<usize> {
        locked(&self.samples).get(queue).cloned().unwrap_or_default().into()
    }

    /// Counts each flow's queued runs in few queries, since Temporal allows only some ten a second. One listing does for
    /// short backlogs. Beyond that, a flow is counted if it is listed, if it had a backlog, or else when its turn comes.
    async fn backlogs(&self, store: &Store, flows: &[&str]) -> Result<Vec<usize>, StoreError> {
        let newest = store.list(Query::new().status(RunStatus::Queued).limit(NEWEST_QUEUED)).await?;
        let round = self.rounds.fetch_add(1, Relaxed);
        let mut backlogs = Vec::new();
        for (index, &flow) in flows.iter().enumerate() {
            let listed = newest.runs.iter().filter(|run| run.flow == flow).count();
            let had_backlog =
                || self.samples(&Queue::Backlog(flow.into())).last().is_some_and(|&last| last > 0);
            let needs_count =
                newest.next.is_some() && (listed > 0 || had_backlog() || index == round % flows.len());
            backlogs.push(if needs_count { backlog(store, flow).await? } else { listed });
        }
        Ok(backlogs)
    }
}

pub async fn backlog(store: &Store, flow: &str) -> Result<usize, StoreError> {
    Ok(store.count(Query::new().status(RunStatus::Queued).flow(flow)).await? as usize)
}

impl Trend {
    pub fn of(lengths: &[usize]) -> Self {
        let minute = &lengths[lengths.len().saturating_sub(SAMPLES_PER_MINUTE + 1)..];
        let Some(&present @ 1..) = minute.last() else { return Self::Empty };
        if minute.iter().rev().take_while(|&&length| length > 0).count() < SUSTAINED_SAMPLES {
            return Self::Burst;
        }
        let shortest = minute.iter().copied().min().unwrap_or(present);
        let since_shortest = minute.iter().rev().take_while(|&&length| length > shortest);
        let recent_peak = since_shortest.copied().max().unwrap_or(minute[0]);
        // A busy queue's length wavers, so a small change either way does not count.
        if present < recent_peak - recent_peak / 10 {
            Self::Shrinking
        } else if present - shortest > present / 50 {
            Self::Growing(present - shortest)
        } else {
            Self::Steady
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Trend::{self, *};

    #[test]
    fn a_queue_is_building_up_only_if_it_grows_and_lasts() {
        let cases: [(&[usize], Trend); 10] = [
            (&[], Empty),
            (&[5, 9, 0], Empty),
            (&[0, 2, 5, 9], Growing(9)),
            (&[116, 180, 256], Growing(140)),
            (&[300, 116, 180, 256], Growing(140)),
            (&[0, 9, 0, 9], Burst),
            (&[9, 9, 9, 9], Steady),
            (&[200, 199, 201, 200], Steady),
            (&[9, 7, 5, 3], Shrinking),
            (&[0, 256, 180, 116], Shrinking),
        ];
        for (lengths, trend) in cases {
            assert_eq!(Trend::of(lengths), trend, "{lengths:?}");
        }
    }
}
