//! Plays each recorded `ThreadPoolExecutor` script on a thread pool.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle, Thread};
use std::time::{Duration, Instant};

use serde::Deserialize;
use stepweave::{Context, ErrorKind, Overflow, StepError, Task, TaskError, ThreadPool};

const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Deserialize)]
pub struct Record {
    id: String,
    core: usize,
    max: usize,
    queue: usize,
    policy: String,
    steps: Vec<Step>,
}

#[derive(Deserialize)]
struct Step {
    #[serde(rename = "do")]
    action: String,
    job: Option<usize>,
    threw: Option<String>,
    returned: Option<Vec<usize>>,
    #[serde(flatten)]
    state: State,
}

#[derive(Debug, PartialEq, Deserialize)]
struct State {
    jobs: String,
    pool: usize,
    active: usize,
    queued: usize,
    terminated: bool,
}

#[derive(Default)]
struct Job {
    running_on: OnceLock<Thread>,
    released: AtomicBool,
    submitted: OnceLock<Result<Task<()>, TaskError>>,
}

struct Script {
    pool: ThreadPool,
    jobs: Vec<(Arc<Job>, JoinHandle<()>)>,
    shut_down: bool,
    interrupted: bool,
}

pub fn play(record: Record) {
    let policy = match record.policy.as_str() {
        "abort" => Overflow::Abort,
        "callerRuns" => Overflow::CallerRuns,
        "discard" => Overflow::Discard,
        "discardOldest" => Overflow::DiscardOldest,
        unknown => panic!("unknown policy `{unknown}`"),
    };
    let pool = ThreadPool::builder("worker").core(record.core).max(record.max).queue(record.queue);
    let pool = pool.when_full(policy).keep_alive(Duration::MAX).build().unwrap();
    let mut script = Script { pool, jobs: Vec::new(), shut_down: false, interrupted: false };
    for (number, step) in record.steps.iter().enumerate() {
        let place = format!("{}, step {number} ({})", record.id, step.action);
        let returned = script.act(step);
        let state = script.settle(&place);
        assert_eq!(state, step.state, "{place}");
        assert_eq!(returned, step.returned, "{place}: jobs returned");
        let threw = step.action == "submit" && state.jobs.ends_with('R');
        assert_eq!(threw, step.threw.is_some(), "{place}: whether it threw");
    }
    script.wind_up();
}

impl Script {
    fn act(&mut self, step: &Step) -> Option<Vec<usize>> {
        match step.action.as_str() {
            "submit" => {
                let (job, pool, name) =
                    (Arc::<Job>::default(), self.pool.clone(), step.job.unwrap().to_string());
                let (submitted, running) = (Arc::clone(&job), Arc::clone(&job));
                let caller = thread::spawn(move || {
                    submitted.submitted.set(pool.submit(&name, move |cx| running.run(&cx))).unwrap();
                });
                self.jobs.push((job, caller));
            }
            "release" => self.jobs[step.job.unwrap()].0.release(),
            "shutdown" => {
                self.shut_down = true;
                self.pool.shutdown();
            }
            "shutdownNow" => {
                (self.shut_down, self.interrupted) = (true, true);
                return Some(self.pool.shutdown_now().iter().map(|name| name.parse().unwrap()).collect());
            }
            unknown => panic!("unknown action `{unknown}`"),
        }
        None
    }

    /// Waits until no thread can move any more. It does not look at what the record expects.
    fn settle(&self, place: &str) -> State {
        let began = Instant::now();
        loop {
            let (first, second) = (self.observe(), self.observe());
            let count = |letter| first.jobs.matches(letter).count();
            let at_rest = count('~') == 0
                && count('P') == first.active
                && count('Q') == first.queued
                && (!self.shut_down || first.pool == first.active)
                && (!self.interrupted || first.active == 0);
            if at_rest && first == second {
                return first;
            }
            assert!(began.elapsed() < PATIENCE, "{place}: never came to rest: {second:?}");
            thread::yield_now();
        }
    }

    fn observe(&self) -> State {
        let jobs = self.jobs.iter().map(|(job, caller)| job.letter(caller)).collect();
        let (stats, terminated) = (self.pool.stats(), self.pool.is_terminated());
        State { jobs, pool: stats.threads, active: stats.active, queued: stats.queued, terminated }
    }

    fn wind_up(self) {
        self.pool.shutdown_now();
        for (job, caller) in self.jobs {
            job.release();
            caller.join().unwrap();
        }
        assert!(self.pool.blocking_await_termination(PATIENCE));
    }
}

impl Job {
    fn run(&self, cx: &Context) -> Result<(), StepError> {
        self.running_on.set(thread::current()).expect("a job runs once");
        while !self.released.load(Ordering::SeqCst) {
            if cx.is_cancelled() {
                return Err("interrupted".into());
            }
            thread::park();
        }
        Ok(())
    }

    fn release(&self) {
        self.released.store(true, Ordering::SeqCst);
        self.running_on.get().into_iter().for_each(Thread::unpark);
    }

    /// Its letter in the records, or `~` while it is on its way to one.
    fn letter(&self, caller: &JoinHandle<()>) -> char {
        let submitted = self.submitted.get().map(|submitted| submitted.as_ref().map(Task::peek));
        let on_caller = self.running_on.get().map(|thread| thread.id() == caller.thread().id());
        let held = !self.released.load(Ordering::SeqCst);
        match (submitted, on_caller) {
            (Some(Err(error)), None) if error.kind() == ErrorKind::Rejected => 'R',
            (Some(Ok(Some(Err(error)))), None) if error.kind() == ErrorKind::Rejected => 'X',
            (Some(Ok(Some(Err(error)))), Some(false)) if error.cause().to_string() == "interrupted" => 'I',
            (Some(Ok(Some(Ok(())))), Some(_)) => 'D',
            (Some(Ok(None)), None) => 'Q',
            (Some(Ok(None)), Some(false)) if held => 'P',
            (None, Some(true)) if held => 'C',
            _ => '~',
        }
    }
}
