//! The three ways to run a flow look alike to its code: in memory, replayed from a journal, and distributed.
//!
//! A journal is cut after each of its entries. The run that goes on from there must make the calls that a run in memory
//! makes, with the same values, errors, marks and keys, and none that the journal has as ended or as paused
//! after. Every other cut is followed by an outage, in which all deadlines, timeouts and due times pass.

mod flows;
mod interrupted;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::time::Duration;

use serde_json::Value;
use stepweave::{Run, RunOptions, Signal, Signals, Status};
use tokio::time::{Instant, sleep_until};

use self::flows::{Call, Role, SIGNALS, Seen, Witness, describe, random_flow};
use crate::distributed::Cluster;
use crate::flows::Dice;
use crate::inbox::Inbox;
use crate::scenario::{DAY, secs};
use crate::{Stored, seeds};

/// The cost of cutting a journal everywhere grows with the square of its length.
const MOST_ENTRIES_TO_CUT: usize = 50;

/// What a journal says of each call.
#[derive(Default)]
struct Told {
    ended: BTreeSet<Call>,
    cut_off: BTreeSet<Call>,
    /// How many attempts were made before the last long pause.
    paused: BTreeMap<Call, u32>,
}

fn event_name(entry: &Value) -> &str {
    let event = &entry["event"];
    event.as_str().or_else(|| Some(event.as_object()?.keys().next()?)).unwrap()
}

impl Told {
    fn by(journal: &[Value]) -> Self {
        let mut told = Self::default();
        for entry in journal {
            let call = |role| (entry["step"].as_str().unwrap_or_default().to_owned(), role);
            match event_name(entry) {
                name @ ("paused" | "undo_paused") => {
                    let call = call(if name == "paused" { Role::Work } else { Role::Undo });
                    told.paused
                        .insert(call.clone(), entry["event"][name]["attempt"].as_u64().unwrap() as u32);
                    told.cut_off.remove(&call)
                }
                "began" => told.cut_off.insert(call(Role::Work)),
                "fallback_began" => told.cut_off.insert(call(Role::Fallback)),
                "undo_began" => told.cut_off.insert(call(Role::Undo)),
                "succeeded" | "failed" => told.ended.insert(call(Role::Work)),
                "degraded" | "fallback_failed" => told.ended.insert(call(Role::Fallback)),
                "undone" | "undo_failed" => told.ended.insert(call(Role::Undo)),
                _ => continue,
            };
        }
        told.cut_off.retain(|call| !told.ended.contains(call));
        told
    }
}

fn ending(run: &Run<u64>) -> Vec<String> {
    let result = run.result().map_err(|error| format!("{error} {}", describe(error.cause())));
    let steps = run.report().steps.iter().map(|step| {
        let undo = (step.undo, step.undo_found_nothing, &step.undo_error);
        let flow = (step.rounds, step.rounds_dropped, step.returned);
        format!("{} {} {:?} {undo:?} {flow:?} {}", step.name, step.outcome, step.error, step.unsafe_to_repeat)
    });
    steps.chain([format!("{} {result:?}", run.status())]).collect()
}

/// Drives a run that began at `began`, and sends it each signal at its time.
async fn with_signals(
    run: impl Future<Output = Run<u64>>,
    began: Instant,
    send: impl Fn(&str, u64),
) -> Run<u64> {
    let sending = async {
        for (value, (name, seconds)) in (1..).zip(SIGNALS) {
            let Some(time) = seconds.map(|seconds| began + secs(seconds)) else { continue };
            if time > Instant::now() {
                sleep_until(time).await;
            }
            send(name, value);
        }
        std::future::pending().await
    };
    tokio::select! {
        biased;
        never = sending => never,
        run = run => run,
    }
}

struct Case {
    seed: u64,
    witness: Witness,
    stored: Stored,
}

impl Case {
    fn new(seed: u64) -> Self {
        let (dice, witness) = (&mut Dice(seed), Witness::default());
        let stored = Stored { flow: random_flow(dice, &witness, 0), cancel_at: None, ..Stored::new(dice) };
        Self { seed, witness, stored }
    }

    /// Runs it in memory, and readies a stored run of the same id. Gives what that should end as, and see.
    async fn expect_after(&mut self, journal: &[Value]) -> (Vec<String>, Seen) {
        let Told { ended, cut_off, paused } = Told::by(journal);
        let attempts_before = |call: &Call| paused.get(call).copied().unwrap_or(0);
        self.witness.begin(cut_off.into_iter().map(|call| (call.clone(), attempts_before(&call))).collect());
        let signals = Signals::new();
        let run = self.stored.flow.run_with(0, RunOptions::new().signals(&signals));
        let run = with_signals(run, Instant::now(), |name, value| {
            let _ = signals.send(&Signal::named(name), value);
        })
        .await;
        let mut seen = self.witness.seen();
        seen.retain(|call, attempts| {
            attempts.drain(..attempts_before(call) as usize);
            !ended.contains(call) && !attempts.is_empty()
        });
        self.witness.begin(BTreeMap::new());
        let cut_at = journal.iter().map(|entry| entry["at_us"].as_u64().unwrap()).max().unwrap_or(0);
        let outage = secs(if journal.len() % 2 == 1 { 5 * DAY } else { 0 });
        self.stored.began = Instant::now() - Duration::from_micros(cut_at) - outage;
        self.stored.inbox = Inbox::default();
        self.stored.run_id = run.report().run_id;
        (ending(&run), seen)
    }

    async fn with_signals(&self, run: impl Future<Output = Run<u64>>) -> Run<u64> {
        with_signals(run, self.stored.began, |name, value| {
            self.stored.inbox.send(name, value);
        })
        .await
    }

    /// Gives how it ended, and its whole journal.
    async fn replay_from(&mut self, journal: &[Value]) -> (Status, Vec<Value>) {
        let expected = self.expect_after(journal).await;
        *self.stored.disk.lock().unwrap() = journal.iter().map(Value::to_string).collect();
        let run = self.with_signals(self.stored.go_on()).await;
        assert_eq!((ending(&run), self.witness.seen()), expected, "seed {}, after {journal:#?}", self.seed);
        let lines = self.stored.disk.lock().unwrap();
        (run.status(), lines.iter().map(|line| serde_json::from_str(line).unwrap()).collect())
    }

    /// Gives its whole journal.
    async fn distribute_from(&mut self, journal: &[Value]) -> Vec<Value> {
        let expected = self.expect_after(journal).await;
        let entries = journal.iter().map(|entry| serde_json::from_value(entry.clone()).unwrap());
        let mut cluster = Cluster::without_losses(self.stored.clone(), entries.collect());
        let run = self.with_signals(cluster.finish(&mut Dice(self.seed))).await;
        assert_eq!((ending(&run), self.witness.seen()), expected, "seed {}, after {journal:#?}", self.seed);
        cluster.written.iter().map(|entry| serde_json::to_value(entry).unwrap()).collect()
    }
}

#[tokio::test(start_paused = true)]
async fn code_sees_the_same_in_memory_after_a_cut_at_any_entry_and_distributed() {
    let (mut statuses, mut cuts) = (HashSet::new(), 0);
    let mut events = BTreeSet::new();
    for seed in 0..seeds().end / 8 {
        let mut case = Case::new(seed);
        let (status, journal) = case.replay_from(&[]).await;
        if journal.len() > MOST_ENTRIES_TO_CUT {
            case.distribute_from(&[]).await;
            continue;
        }
        for cut in 1..=journal.len() {
            case.replay_from(&journal[..cut]).await;
        }
        let distributed = case.distribute_from(&[]).await;
        for cut in 1..=distributed.len() {
            case.distribute_from(&distributed[..cut]).await;
        }
        statuses.insert(status);
        events.extend(journal.iter().map(|entry| event_name(entry).to_owned()));
        cuts += journal.len() + distributed.len();
    }
    assert_eq!(statuses.len(), 4, "every status but `cancelled` comes up");
    for event in ["waiting", "woke", "wait_ended", "paused", "undo_paused", "round", "delayed"] {
        assert!(events.contains(event), "no journal has `{event}`");
    }
    assert!(cuts as u64 > seeds().end, "{cuts}");
}
