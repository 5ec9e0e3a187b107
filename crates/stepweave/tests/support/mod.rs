//! Stand-ins for backends and blocking work, shared by the tests of tasks, pools and breakers.

#![allow(dead_code, reason = "each test crate uses a part")]

pub mod observe;

use std::future::pending;
use std::sync::{Arc, Condvar, Mutex};
use std::task::Poll;
use std::time::Duration;

use stepweave::{Data, ErrorKind, Flow, Handle, Run, Step, StepError, TaskError};
use tokio::time::{Instant, sleep};

/// How long a test waits for another thread before it calls that a hang.
pub const PATIENCE: Duration = Duration::from_secs(30);

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// A flow of one step.
pub fn flow_of<I: Data, V, T: Data>(step: impl FnOnce(Handle<I>) -> Step<V, T>) -> Flow<I, T> {
    let (mut flow, input) = Flow::builder("test");
    let output = flow.add(step(input));
    flow.build(output).unwrap()
}

pub fn kind_of<T>(run: &Run<T>) -> Option<ErrorKind> {
    run.result().err().map(|error| error.kind())
}

pub fn kind<T>(result: Result<T, TaskError>) -> Option<ErrorKind> {
    result.err().map(|error| error.kind())
}

/// What `work` gives, and how many milliseconds it took.
pub async fn timed<T>(work: impl Future<Output = T>) -> (T, u128) {
    let began = Instant::now();
    (work.await, began.elapsed().as_millis())
}

/// Starts a future without giving the paused clock a chance to move.
pub async fn poll_once(work: &mut (impl Future + Unpin)) {
    let polled = std::future::poll_fn(|cx| Poll::Ready(std::pin::Pin::new(&mut *work).poll(cx))).await;
    assert!(polled.is_pending());
}

/// How a [`Backend`] answers one call, with times in milliseconds.
#[derive(Debug, Clone, Copy)]
pub enum Reply {
    Succeed(u64),
    Fail(u64),
    NotFound(u64),
    Hang,
    Panic,
}

#[derive(Clone)]
pub struct Backend {
    origin: Instant,
    calls: Arc<Mutex<Calls>>,
}

#[derive(Default)]
struct Calls {
    began: Vec<u128>,
    open: usize,
    most_open: usize,
    answered: usize,
}

struct OpenCall(Arc<Mutex<Calls>>);

impl Drop for OpenCall {
    fn drop(&mut self) {
        self.0.lock().unwrap().open -= 1;
    }
}

impl Backend {
    pub fn new() -> Self {
        Self { origin: Instant::now(), calls: Arc::default() }
    }

    /// Its value is the call's number, from 1.
    pub fn call(&self, reply: Reply) -> impl Future<Output = Result<usize, StepError>> + use<> {
        let Self { origin, calls } = self.clone();
        async move {
            let number = {
                let mut calls = calls.lock().unwrap();
                calls.began.push(origin.elapsed().as_millis());
                calls.open += 1;
                calls.most_open = calls.most_open.max(calls.open);
                calls.began.len()
            };
            let _open = OpenCall(Arc::clone(&calls));
            let (time, result) = match reply {
                Reply::Succeed(time) => (time, Ok(number)),
                Reply::Fail(time) => (time, Err(format!("call {number} failed").into())),
                Reply::NotFound(time) => (time, Err(StepError::from("not found").permanent())),
                Reply::Hang => pending().await,
                Reply::Panic => panic!("call {number} panicked"),
            };
            sleep(ms(time)).await;
            calls.lock().unwrap().answered += 1;
            result
        }
    }

    /// A step that gets the reply that its input names.
    pub fn step(&self, reply: Handle<Reply>) -> Step<Reply, usize> {
        let backend = self.clone();
        Step::new("call", reply, move |_cx, reply| backend.call(reply))
    }

    /// When each call began, in milliseconds.
    pub fn began(&self) -> Vec<u128> {
        self.calls.lock().unwrap().began.clone()
    }

    pub fn calls(&self) -> usize {
        self.began().len()
    }

    pub fn answered(&self) -> usize {
        self.calls.lock().unwrap().answered
    }

    pub fn open(&self) -> usize {
        self.calls.lock().unwrap().open
    }

    pub fn most_open(&self) -> usize {
        self.calls.lock().unwrap().most_open
    }
}

/// Holds threads until the test lets them through.
#[derive(Clone, Default)]
pub struct Gate(Arc<(Mutex<Passage>, Condvar)>);

#[derive(Default)]
struct Passage {
    arrived: usize,
    open: bool,
}

impl Gate {
    pub fn pass(&self) {
        self.change(|passage| passage.arrived += 1);
        self.wait_until(|passage| passage.open);
    }

    /// It blocks, which also keeps a paused clock from moving meanwhile.
    pub fn wait_for_arrivals(&self, threads: usize) {
        self.wait_until(|passage| passage.arrived >= threads);
    }

    pub fn arrived(&self) -> usize {
        self.0.0.lock().unwrap().arrived
    }

    pub fn open(&self) {
        self.change(|passage| passage.open = true);
    }

    fn change(&self, change: impl FnOnce(&mut Passage)) {
        change(&mut self.0.0.lock().unwrap());
        self.0.1.notify_all();
    }

    fn wait_until(&self, done: impl Fn(&Passage) -> bool) {
        let waited =
            self.0.1.wait_timeout_while(self.0.0.lock().unwrap(), PATIENCE, |passage| !done(passage));
        assert!(!waited.unwrap().1.timed_out(), "nobody came to the gate");
    }
}
