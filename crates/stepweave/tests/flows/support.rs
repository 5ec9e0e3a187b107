use std::io::Write;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use stepweave::{Needs, Run, Step, StepError};
use tokio::time::{Instant, sleep};
use tracing::subscriber::DefaultGuard;

pub fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub async fn after<T>(millis: u64, value: T) -> Result<T, StepError> {
    sleep(ms(millis)).await;
    Ok(value)
}

pub async fn fail_after<T>(millis: u64, error: impl Into<StepError>) -> Result<T, StepError> {
    sleep(ms(millis)).await;
    Err(error.into())
}

pub fn failing<N: Needs>(name: &str, needs: N, millis: u64) -> Step<N::Values, ()> {
    Step::new(name, needs, async move |cx, _| fail_after(millis, format!("{} is down", cx.step())).await)
}

/// Such as `a succeeded, b cancelled`.
pub fn outcomes<O>(run: &Run<O>) -> String {
    run.report()
        .steps
        .iter()
        .map(|step| format!("{} {}", step.name, step.outcome))
        .collect::<Vec<_>>()
        .join(", ")
}

pub fn message<O: std::fmt::Debug>(run: &Run<O>) -> String {
    run.result().unwrap_err().to_string()
}

/// What happened and when, such as `lock@10`.
#[derive(Clone)]
pub struct Events {
    began: Instant,
    list: Arc<Mutex<Vec<(u128, String)>>>,
}

impl Events {
    pub fn new() -> Self {
        Self { began: Instant::now(), list: Arc::default() }
    }

    pub fn note(&self, event: impl std::fmt::Display) {
        self.list.lock().unwrap().push((self.began.elapsed().as_millis(), event.to_string()));
    }

    /// Events of one instant have no order, so they are listed by name.
    pub fn seen(&self) -> String {
        let mut list = self.list.lock().unwrap().clone();
        list.sort();
        list.iter().map(|(at, event)| format!("{event}@{at}")).collect::<Vec<_>>().join(" ")
    }

    /// Takes this long, and is noted if it gets to its end.
    pub fn step<N: Needs>(&self, name: &str, needs: N, millis: u64) -> Step<N::Values, ()> {
        let events = self.clone();
        Step::new(name, needs, async move |cx, _| after(millis, ()).await.map(|()| events.note(cx.step())))
    }

    /// Gives the step an undo that takes 10 ms.
    pub fn undone<V: stepweave::Data>(&self, step: Step<V, ()>) -> Step<V, ()> {
        let events = self.clone();
        step.undo(async move |cx, _, _| {
            after(10, ()).await.map(|()| events.note(format!("undo-{}", cx.step())))
        })
    }

    pub fn write<N: Needs>(&self, name: &str, needs: N, millis: u64) -> Step<N::Values, ()> {
        self.undone(self.step(name, needs, millis))
    }
}

/// The lines that this thread logs.
#[derive(Clone, Default)]
pub struct Log(Arc<Mutex<Vec<u8>>>);

impl Log {
    pub fn capture() -> (Self, DefaultGuard) {
        // With one subscriber alive, `tracing` asks whichever thread first reaches an event whether anyone
        // wants it, and remembers the answer.
        static SECOND: std::sync::OnceLock<tracing::Dispatch> = std::sync::OnceLock::new();
        SECOND.get_or_init(|| tracing::Dispatch::new(tracing_subscriber::registry()));
        let log = Self::default();
        let writer = log.clone();
        let subscriber = tracing_subscriber::fmt()
            .with_ansi(false)
            .with_writer(move || writer.clone())
            .without_time()
            .finish();
        (log, tracing::subscriber::set_default(subscriber))
    }

    pub fn lines(&self) -> Vec<String> {
        String::from_utf8_lossy(&self.0.lock().unwrap()).lines().map(str::to_owned).collect()
    }
}

impl Write for Log {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}
