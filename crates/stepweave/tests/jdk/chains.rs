//! Builds each recorded `CompletableFuture` tree out of tasks.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde::Deserialize;
use stepweave::{Completer, ErrorKind, StepError, Task, TaskError};
use tokio::time::{Instant, sleep, timeout};

const TICK: Duration = Duration::from_millis(50);
const MODULUS: u64 = 10_007;
/// Far beyond any record. The clock is paused, so it costs nothing.
const FOR_EVER: Duration = Duration::from_secs(86_400);

#[derive(Deserialize)]
pub struct Record {
    id: String,
    tree: Node,
    outcome: Seen,
    elapsed_ticks: u32,
    ran: Vec<u32>,
    saw: BTreeMap<u32, Seen>,
    ran_after_abandoned: Vec<u32>,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Seen {
    Ok(u64),
    Error(String),
    Timeout(bool),
    Values(Vec<u64>),
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
struct Node {
    op: String,
    id: Option<u32>,
    #[serde(rename = "do")]
    action: Option<Action>,
    add: Option<u64>,
    value: Option<u64>,
    error: Option<String>,
    ticks: Option<u32>,
    src: Option<Box<Node>>,
    inner: Option<Box<Node>>,
    #[serde(default)]
    of: Vec<Node>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Action {
    Return,
    Throw,
    Rethrow,
}

/// What has run so far in one record.
#[derive(Default)]
struct Log {
    ran: Vec<u32>,
    saw: BTreeMap<u32, Seen>,
    never: Vec<Completer<u64>>,
}

type SharedLog = Arc<Mutex<Log>>;

pub fn play(record: Record) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    runtime.unwrap().block_on(async {
        let (id, log, began) = (&record.id, SharedLog::default(), Instant::now());
        let root = start(&record.tree, 0, &log);
        let result = timeout(FOR_EVER, root.clone()).await.unwrap_or_else(|_| panic!("{id} never ended"));
        assert_eq!(Seen::of(&result), record.outcome, "{id}: outcome");
        assert_eq!(began.elapsed(), TICK * record.elapsed_ticks, "{id}: time");

        sleep(FOR_EVER).await;
        let mut log = log.lock().unwrap();
        log.ran.sort_unstable();
        let abandoned: Vec<_> = record.ran_after_abandoned.iter().filter(|id| log.ran.contains(id)).collect();
        assert!(abandoned.is_empty(), "{id}: abandoned work ran: {abandoned:?}");
        assert_eq!(log.ran, record.ran, "{id}: what ran");
        assert_eq!(log.saw, record.saw, "{id}: what callbacks saw");
        assert!(log.never.iter().all(Completer::is_done), "{id}: an abandoned source was not cancelled");
    });
}

fn start(node: &Node, base: u64, log: &SharedLog) -> Task<u64> {
    let src = || start(node.src.as_ref().unwrap(), base, log);
    let of = || node.of.iter().map(|node| start(node, base, log)).collect::<Vec<_>>();
    let time = || TICK * node.ticks.unwrap();
    let supplied = || match &node.error {
        Some(label) => Err(StepError::from(label.clone())),
        None => Ok((base + node.value.unwrap()) % MODULUS),
    };
    let call = Callback { node: node.clone(), log: Arc::clone(log) };
    let throws = node.action == Some(Action::Throw);
    match node.op.as_str() {
        "supplyAsync" => {
            let (time, result) = (time(), supplied());
            Task::spawn(async move {
                sleep(time).await;
                call.log.lock().unwrap().ran.push(call.node.id.unwrap());
                result
            })
        }
        "completedFuture" => Task::completed(supplied().unwrap()),
        "failedFuture" => Task::failed(supplied().unwrap_err()),
        "never" => {
            let (task, completer) = Task::manual();
            log.lock().unwrap().never.push(completer);
            task
        }
        "thenApply" if throws => src().try_map(move |value| call.derive(Ok(value))),
        "thenApply" => src().map(move |value| call.derive(Ok(value)).unwrap()),
        "thenAccept" => src().try_map(move |value| call.run(&Ok(value)).map(drop)).map(|()| 0),
        "thenCompose" => src().and_then(move |value| call.compose(Ok(value))),
        "exceptionally" if node.action == Some(Action::Return) => {
            src().fallback(move |error| call.derive(Err(error)).unwrap())
        }
        "exceptionally" => src().recover(move |error| call.derive(Err(error))),
        "exceptionallyCompose" => src().or_else(move |error| call.compose(Err(error))),
        "handle" => src().handle(move |result| call.derive(result)),
        "whenComplete" => src().inspect(move |result| call.run(result).map(drop)),
        "thenCombine" => {
            let [left, right] = of().try_into().unwrap();
            left.combine(right, |left, right| vec![left, right]).try_map(move |values| call.combine(values))
        }
        "allOf" => Task::all(of()).try_map(move |values| call.combine(values)),
        "anyOf" => Task::any(of()),
        "orTimeout" => src().timeout(time()),
        "completeOnTimeout" => src().timeout_or(time(), node.value.unwrap()),
        unknown => panic!("unknown op `{unknown}`"),
    }
}

struct Callback {
    node: Node,
    log: SharedLog,
}

impl Callback {
    /// Notes what it was given, and then throws or gives that thing's number.
    fn see(&self, seen: Seen) -> Result<u64, StepError> {
        let (id, number, mut log) = (self.node.id.unwrap(), seen.number(), self.log.lock().unwrap());
        log.ran.push(id);
        log.saw.insert(id, seen);
        match self.node.action.unwrap() {
            Action::Throw => Err(self.node.error.clone().unwrap().into()),
            Action::Return | Action::Rethrow => Ok(number),
        }
    }

    fn run(&self, given: &Result<u64, TaskError>) -> Result<u64, StepError> {
        let number = self.see(Seen::of(given))?;
        match given {
            Err(error) if self.node.action == Some(Action::Rethrow) => Err(error.clone().into()),
            _ => Ok(number),
        }
    }

    fn derive(&self, given: Result<u64, TaskError>) -> Result<u64, StepError> {
        self.run(&given).map(|number| self.derived(number))
    }

    fn combine(&self, values: Vec<u64>) -> Result<u64, StepError> {
        self.see(Seen::Values(values)).map(|number| self.derived(number))
    }

    fn compose(&self, given: Result<u64, TaskError>) -> Task<u64> {
        self.run(&given)
            .map_or_else(Task::failed, |base| start(self.node.inner.as_ref().unwrap(), base, &self.log))
    }

    fn derived(&self, number: u64) -> u64 {
        (3 * number + self.node.add.unwrap()) % MODULUS
    }
}

impl Seen {
    /// An error is known by its message, so a wrapper around the root cause would show as a difference.
    fn of(result: &Result<u64, TaskError>) -> Self {
        match result {
            Ok(value) => Self::Ok(*value),
            Err(error) if error.kind() == ErrorKind::Timeout => Self::Timeout(true),
            Err(error) => Self::Error(error.to_string()),
        }
    }

    fn number(&self) -> u64 {
        match self {
            Self::Ok(value) => *value,
            Self::Error(label) => 1000 + label.strip_prefix('e').unwrap().parse::<u64>().unwrap(),
            Self::Timeout(_) => 999,
            Self::Values(values) => values.iter().fold(0, |sum, value| (31 * sum + value) % MODULUS),
        }
    }
}
