//! Runs one stored flow through signals, outages and cancellation, in one process or distributed.

use std::ops::Range;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::Value;
use stepweave::unstable::journal::Entry;
use stepweave::{Context, Flow, Run, Step, StepError};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use crate::distributed::Cluster;
use crate::flows::Dice;
use crate::restarts::stored;

pub const HOUR: u64 = 3600;
pub const DAY: u64 = 24 * HOUR;

pub const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Topology {
    Local,
    Distributed,
}

pub const BOTH: [Topology; 2] = [Topology::Local, Topology::Distributed];

/// Times are in seconds since the scenario was made.
pub struct Scenario {
    topology: Topology,
    /// A local run uses only its `stored` and its `outage`.
    pub cluster: Cluster,
}

impl Scenario {
    pub fn new(topology: Topology, flow: Flow<u64, u64>) -> Self {
        Self { topology, cluster: Cluster::without_losses(stored(flow), Vec::new()) }
    }

    pub fn at(&self, seconds: u64) -> Instant {
        self.cluster.stored.began + secs(seconds)
    }

    /// Every process is killed at the start of this span, and none is up until its end.
    pub fn down(mut self, span: Range<u64>) -> Self {
        self.cluster.outage = Some(self.at(span.start)..self.at(span.end));
        self
    }

    pub fn cancelled_at(mut self, seconds: u64) -> Self {
        self.cluster.stored.cancel_at = Some(self.at(seconds));
        self
    }

    /// Gives whether the signal was accepted.
    pub fn send_at(&self, time: Instant, name: &'static str, value: u64) -> JoinHandle<bool> {
        let inbox = self.cluster.stored.inbox.clone();
        tokio::spawn(async move {
            sleep_until(time).await;
            inbox.send(name, value)
        })
    }

    pub async fn run(&mut self) -> Run<u64> {
        if self.topology == Topology::Distributed {
            return self.cluster.finish(&mut Dice(0)).await;
        }
        if let Some(outage) = self.cluster.outage.take() {
            let cut_off = timeout_at(outage.start, self.cluster.stored.go_on()).await;
            assert!(cut_off.is_err(), "the run ended before the outage: {cut_off:?}");
            sleep_until(outage.end).await;
        }
        self.cluster.stored.go_on().await
    }

    pub async fn retry(&mut self) -> Run<u64> {
        let stored = &mut self.cluster.stored;
        stored.cancel_at = None;
        stored.inbox.reopen();
        let retried = Entry::retried(stored.began.elapsed());
        stored.disk.lock().unwrap().push(serde_json::to_string(&retried).unwrap());
        self.run().await
    }

    pub fn parks(&self) -> u32 {
        self.cluster.stored.parks.load(Ordering::SeqCst)
    }

    pub fn journal(&self) -> Vec<Value> {
        let lines = self.cluster.stored.disk.lock().unwrap();
        match self.topology {
            Topology::Local => lines.iter().map(|line| serde_json::from_str(line).unwrap()).collect(),
            Topology::Distributed => {
                self.cluster.written.iter().map(|entry| serde_json::to_value(entry).unwrap()).collect()
            }
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Call {
    /// The step's path, with `undo ` before it for an undo.
    pub name: String,
    pub attempt: u32,
    pub second: u64,
    pub follows_unknown_outcome: bool,
}

/// Notes the calls that it gets.
#[derive(Clone)]
pub struct Backend {
    began: Instant,
    calls: Arc<Mutex<Vec<Call>>>,
}

impl Backend {
    pub fn new() -> Self {
        Self { began: Instant::now(), calls: Arc::default() }
    }

    fn note(&self, cx: &Context, prefix: &str) -> Call {
        let call = Call {
            name: format!("{prefix}{}", cx.step()),
            attempt: cx.attempt(),
            second: self.began.elapsed().as_secs(),
            follows_unknown_outcome: cx.follows_unknown_outcome(),
        };
        self.calls.lock().unwrap().push(call.clone());
        call
    }

    /// A step whose calls take this many seconds each.
    pub fn step(
        &self,
        name: &str,
        seconds: u64,
        answer: fn(&Call) -> Result<u64, StepError>,
    ) -> Step<(), u64> {
        let backend = self.clone();
        Step::new(name, (), async move |cx, ()| {
            let call = backend.note(&cx, "");
            sleep(secs(seconds)).await;
            answer(&call)
        })
    }

    /// Gives a step an undo that answers at once.
    pub fn undone(&self, step: Step<(), u64>, answer: fn(&Call) -> Result<u64, StepError>) -> Step<(), u64> {
        let backend = self.clone();
        step.undo(async move |cx, (), _| answer(&backend.note(&cx, "undo ")).map(drop))
    }

    pub fn calls(&self, name: &str) -> Vec<Call> {
        self.calls.lock().unwrap().iter().filter(|call| call.name == name).cloned().collect()
    }

    /// When each call of this name was made.
    pub fn seconds(&self, name: &str) -> Vec<u64> {
        self.calls(name).iter().map(|call| call.second).collect()
    }
}

pub fn succeeds(_: &Call) -> Result<u64, StepError> {
    Ok(1)
}

pub fn is_refused(_: &Call) -> Result<u64, StepError> {
    Err(StepError::from("refused").permanent().no_effect())
}

pub fn is_down(_: &Call) -> Result<u64, StepError> {
    Err(StepError::from("the backend is down").no_effect())
}
