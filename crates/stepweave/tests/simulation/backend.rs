//! What the steps call. It goes wrong as the seed says, and writes down every call.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use stepweave::{Context, StepError, TraceId};
use tokio::time::{Instant, sleep};

use crate::case::{Case, Dice};

/// Longer than any limit.
const HANG: u64 = 2000;
pub const FALLBACK_VALUE: u64 = 1 << 40;
pub const SIGNAL_VALUE: u64 = 1 << 20;

/// The caller's own value: its number.
pub struct CallerNumber(pub usize);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Role {
    Work,
    Fallback,
    Undo,
    Alert,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reply {
    Ok,
    Refused,
    RefusedForGood,
    /// And neither was any earlier attempt.
    NotApplied,
    Unknown,
    Panicked,
    Dropped,
}

/// Of two things at one instant, `order` says which came first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stamp {
    pub at: u64,
    order: u64,
}

#[derive(Debug, Clone)]
pub struct Call {
    pub caller: usize,
    pub path: String,
    pub role: Role,
    pub attempt: u32,
    pub given: Option<u64>,
    pub key: String,
    pub step_key: String,
    pub trace_id: TraceId,
    /// As its context told it.
    pub deadline: Option<u64>,
    pub began: Stamp,
    pub ended: Stamp,
    pub reply: Reply,
    /// What its error asks for before a retry.
    pub pause: u64,
}

#[derive(Clone)]
pub struct Backend(Arc<Shared>);

struct Shared {
    seed: u64,
    fault_odds: u64,
    origin: Instant,
    log: Mutex<Log>,
}

#[derive(Default)]
struct Log {
    stamps: u64,
    ended: Vec<Call>,
}

struct InFlight(Backend, Call);

impl Backend {
    pub fn new(case: &Case) -> Self {
        let (origin, log) = (Instant::now(), Mutex::default());
        Self(Arc::new(Shared { seed: case.seed, fault_odds: case.fault_odds, origin, log }))
    }

    pub async fn call(self, cx: Context, role: Role, given: Option<u64>) -> Result<u64, StepError> {
        let (caller, path, attempt) = (cx.value::<CallerNumber>().unwrap().0, cx.step(), cx.attempt());
        let mut dice = Dice::new(hash((self.0.seed, caller, path, role, attempt)));
        let faults = [
            Reply::Refused,
            Reply::Refused,
            Reply::RefusedForGood,
            Reply::NotApplied,
            Reply::Unknown,
            Reply::Panicked,
        ];
        let reply = if dice.one_in(self.0.fault_odds) { dice.pick(&faults) } else { Reply::Ok };
        let takes = if dice.one_in(5 * self.0.fault_odds) { HANG } else { dice.time(30) };
        // Pauses come from the errors, as the jitter of a backoff has no seed.
        let (pause, began) = (dice.time(15), self.stamp());
        let call = Call {
            key: cx.idempotency_key(),
            step_key: cx.step_key(),
            trace_id: cx.trace_id(),
            deadline: cx.deadline().map(|deadline| millis(deadline - self.0.origin)),
            path: path.to_owned(),
            ended: began,
            reply: Reply::Dropped,
            pause: 0,
            caller,
            role,
            attempt,
            given,
            began,
        };
        let mut call = InFlight(self, call);
        if takes > 0 {
            sleep(ms(takes)).await;
        }
        (call.1.reply, call.1.pause) = (reply, pause);
        let error = StepError::from(format!("{path} went wrong")).with_retry_after(ms(pause));
        match reply {
            Reply::Ok if role == Role::Fallback => Ok(FALLBACK_VALUE),
            Reply::Ok => Ok(value_of(path)),
            Reply::RefusedForGood => Err(error.permanent()),
            Reply::NotApplied => Err(error.not_applied()),
            Reply::Unknown => Err(error.outcome_unknown()),
            // Unlike `panic!`, this prints nothing.
            Reply::Panicked => std::panic::resume_unwind(Box::new(error.to_string())),
            Reply::Refused | Reply::Dropped => Err(error.no_effect()),
        }
    }

    /// In the order in which they began.
    pub fn into_calls(self) -> Vec<Call> {
        let shared = Arc::into_inner(self.0).expect("a flow, a run or a call has outlived its owner");
        let mut calls = shared.log.into_inner().unwrap().ended;
        calls.sort_by_key(|call| call.began);
        calls
    }

    pub fn now(&self) -> u64 {
        millis(self.0.origin.elapsed())
    }

    fn stamp(&self) -> Stamp {
        let mut log = self.0.log.lock().unwrap();
        log.stamps += 1;
        Stamp { at: self.now(), order: log.stamps }
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        let call = Call { ended: self.0.stamp(), ..self.1.clone() };
        self.0.0.log.lock().unwrap().ended.push(call);
    }
}

/// Of the attempts of one step, in order.
pub fn may_have_written(calls: &[&Call]) -> bool {
    let mut unsettled = calls.iter().rev().take_while(|call| call.reply != Reply::NotApplied);
    unsettled.any(|call| !matches!(call.reply, Reply::Refused | Reply::RefusedForGood))
}

pub fn value_of(path: &str) -> u64 {
    1 + hash(path) % 1000
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

pub fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub fn millis(time: Duration) -> u64 {
    time.as_millis().try_into().unwrap()
}
