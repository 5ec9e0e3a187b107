//! Rebuilds a run from what a store has kept of it, and hands it to the local or the remote loop.

use std::any::Any;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::codec::{Codec, SizeLimited};
use super::entry::{Entry, Event};
use super::error::ReplayError;
use super::executor::{Executor, Exit};
use super::inspect::Inspector;
use super::local::{self, Compaction, Journal};
use super::machine::{Topology, entries_after_retry};
use super::remote::{self, ExecutorInbox};
use super::shorten::{is_worth_shortening, shorten_journal};
use crate::context::RunInfo;
use crate::flow::Flow;
use crate::heavy::{BYTES_PER_REPORTED_STEP, handle_bytes, move_once};
use crate::ids::RunId;
use crate::moment::Moment;
use crate::run::{Driver, FinishedRun, Run, RunOptions, RunSettings};
use crate::value::Data;

/// What a store keeps of a run between processes.
pub struct SavedRun {
    /// The run's id, from which its idempotency keys follow.
    pub run_id: RunId,
    /// When the run first began.
    pub started_at: SystemTime,
    /// How long ago that was, by the store's clock.
    pub age: Duration,
    /// The journal so far.
    pub entries: Vec<Entry>,
}

/// What this process does for a run.
pub enum Mode<'a> {
    /// It does the whole run, and writes to this journal.
    Local(&'a mut dyn Journal),
    /// It does what a [`Coordinator`](super::Coordinator) assigns to it.
    Remote(ExecutorInbox),
    /// It only replays the journal, gives the inspector what that asks for, and [exits](Exit::Detached).
    Inspect(&'a mut Inspector),
}

/// Runs a flow from where its journal ends. Dropping the future stops the run there, and cancels nothing.
///
/// # Errors
///
/// If the journal cannot be replayed against this flow. No step is begun after that.
pub async fn run_journalled<I: Data, O: Data>(
    flow: &Flow<I, O>,
    input: I,
    options: RunOptions,
    saved: SavedRun,
    codec: &dyn Codec,
    mut mode: Mode<'_>,
) -> Result<Exit<Run<O>>, ReplayError> {
    let RunSettings { trace_id, cancel, values, .. } = options.into_settings();
    let SavedRun { run_id, started_at, age, mut entries } = saved;
    if !entries.is_empty() {
        // A replay works out lists, inputs and outputs again, and cannot defer them.
        move_once().await;
    }
    if let Mode::Local(journal) = &mut mode
        && is_worth_shortening(&entries)
    {
        entries = shorten_journal(entries);
        journal.rewrite(entries.clone());
    }
    let compacts = matches!(mode, Mode::Local(_)) && flow.plan().drops_rounds();
    let compaction = compacts.then(|| Compaction::new(entries.clone()));
    let run = RunInfo::resume(Arc::clone(flow.info()), trace_id, values, run_id, started_at, age);
    let topology = match &mode {
        Mode::Local(_) => Topology::Local,
        Mode::Remote(_) => Topology::Distributed,
        Mode::Inspect(inspector) => inspector.topology(),
    };
    let AfterRetries { entries, retries, may_omit_sent_undos } =
        apply_retries::<O>(&run, &input, codec, topology, entries)?;
    let mut output = None::<O>;
    let exit = match mode {
        Mode::Local(journal) => {
            let driver = Driver::new(&run, &input, &mut output);
            let mut executor = Executor::new::<O>(driver, codec, Topology::Local, retries);
            let exit =
                local::run(&mut executor, entries, may_omit_sent_undos, journal, compaction, cancel).await?;
            exit.map(|status| executor.driver.take_final_state(status))
        }
        Mode::Remote(ExecutorInbox { requests, check_size }) => {
            let codec = SizeLimited { codec, check_size };
            let driver = Driver::new(&run, &input, &mut output);
            let mut executor = Executor::new::<O>(driver, &codec, Topology::Distributed, retries);
            let exit = remote::run(&mut executor, entries, requests).await?;
            exit.map(|status| executor.driver.take_final_state(status))
        }
        Mode::Inspect(inspector) => {
            let driver = Driver::new(&run, &input, &mut output);
            inspector.run(&mut Executor::new::<O>(driver, codec, topology, retries), entries)?;
            Exit::Detached
        }
    };
    if let Exit::Ended(final_state) = &exit {
        handle_bytes(final_state.nodes.len() * BYTES_PER_REPORTED_STEP).await;
    }
    Ok(exit.map(|final_state| Run::new(FinishedRun::conclude(run, final_state), output)))
}

struct AfterRetries {
    /// The entries that still count.
    entries: Vec<Entry>,
    /// The time of each retry.
    retries: Vec<Moment>,
    /// Version 1, which wrote no entry before an undo, may have sent the undos that are due after `entries`.
    may_omit_sent_undos: bool,
}

/// Applies every `Retried` among the entries.
///
/// What a retry removes depends on how the run was stuck, so the entries before each are replayed first.
fn apply_retries<O: Data>(
    run: &Arc<RunInfo>,
    input: &(dyn Any + Send + Sync),
    codec: &dyn Codec,
    topology: Topology,
    entries: Vec<Entry>,
) -> Result<AfterRetries, ReplayError> {
    let mut current = Vec::with_capacity(entries.len());
    let mut retries = Vec::new();
    let mut may_omit_sent_undos = false;
    for entry in entries {
        if matches!(entry.event, Event::Retried) {
            let mut output = None::<O>;
            let driver = Driver::new(run, input, &mut output);
            let mut stuck = Executor::new::<O>(driver, codec, topology, retries.clone());
            let nodes = stuck.replay(current.clone())?;
            // Version 1 cannot have sent an undo that a later version's retry brings due. But a run that is stuck
            // because its flow did not load may have had one due already.
            may_omit_sent_undos = entry.version == 1 || (may_omit_sent_undos && stuck.machine.has_undo_due());
            let resends = !entry.without_resending;
            let own_entries = current.iter().filter(|entry| !matches!(entry.event, Event::Resolved(_)));
            let ended = own_entries.map(Entry::at).max();
            current = entries_after_retry(&stuck.driver.schedule, current, &nodes, resends);
            // A distributed run's journal has this entry already, since its coordinator cannot work it out.
            if let Some(ended) = ended.filter(|_| topology == Topology::Local) {
                let earlier_tries =
                    current.iter().take_while(|entry| matches!(entry.event, Event::Tried(_))).count();
                current.insert(earlier_tries, stuck.entry_of_try(ended));
            }
            retries.push(entry.at());
        } else {
            may_omit_sent_undos = entry.version == 1;
            current.push(entry);
        }
    }
    Ok(AfterRetries { entries: current, retries, may_omit_sent_undos })
}
