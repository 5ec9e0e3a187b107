//! Starts a command's runs, in memory or in a store, and stops them at a signal.

use std::collections::HashSet;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use stepweave::RunId;
use stepweave::unstable::progress::{Monitor, monitored_by};
use stepweave_durable::unstable::host::{retry_without_resending, suspend};
use stepweave_durable::{RunStatus, Store, StoreError, StoreErrorKind, Submit};
use stepweave_file::unstable::stored::StoredFile;
use stepweave_file::{FlowFile, InputError, Json, Loader, RequestHeaders};
use tokio_util::sync::CancellationToken;

use super::draws_waterfall;
use super::finished::FinishedRun;
use super::live_progress::{self, Source};
use super::waits::{GivenSignals, announce};
use crate::args::RunArgs;
use crate::exit::CommandError;
use crate::signals::{Signal, Signals};
use crate::stderr;

/// What every run of one command shares.
pub struct Runner {
    pub flow: FlowFile,
    headers: RequestHeaders,
    given_signals: GivenSignals,
    stored_mode: Option<StoredMode>,
    draws_progress: bool,
    /// Cancelled at the first signal.
    pub stopping: CancellationToken,
}

/// The store and its settings, when `--store` is given.
#[derive(Clone)]
struct StoredMode {
    store: Store,
    /// The value of `--key`, which a file with a `key` of its own does not need.
    key: Option<String>,
    resend: bool,
    draws_progress: bool,
    grace: Duration,
    /// Cancelled when runs are to be undone, and not left for the next command to resume.
    undo: CancellationToken,
    /// The runs whose ends the command is waiting for.
    open_runs: Arc<Mutex<HashSet<RunId>>>,
}

/// Why a run that was started has no result.
pub enum NoResult {
    /// The store refused the run, or failed.
    Store(StoreError),
    /// The command was stopped, and the run is in the store for the next command to resume.
    Suspended,
}

pub const RESUME_HINT: &str = "the same command resumes it";

impl Runner {
    pub async fn new(
        flow: FlowFile,
        loader: &Loader,
        headers: RequestHeaders,
        args: &RunArgs,
    ) -> Result<Self, CommandError> {
        let file = StoredFile(flow.clone());
        let given_signals = GivenSignals::parse(&args.signals, &file)?;
        let stored_mode = match &args.store {
            Some(path) => Some(StoredMode::open(path, file.has_key(), loader, args).await?),
            None => None,
        };
        let stopping = CancellationToken::new();
        let signals = Signals::unless_ignored()?;
        tokio::spawn(stop_at_signal(signals, stopping.clone(), stored_mode.clone(), file.has_undo()));
        Ok(Self {
            flow,
            headers,
            given_signals,
            stored_mode,
            draws_progress: draws_waterfall(args),
            stopping,
        })
    }

    /// Checks the input, and returns a future that runs the flow when it is polled. `line` is the input's line in a
    /// batch.
    pub fn start(
        &self,
        input: Json,
        line: Option<usize>,
    ) -> Result<BoxFuture<'static, Result<FinishedRun, NoResult>>, InputError> {
        let file = StoredFile(self.flow.clone());
        let subject = line.map_or_else(|| "The run".into(), |line| format!("Line {line}"));
        let Some(stored_mode) = self.stored_mode.clone() else {
            let mut options =
                self.headers.clone().into_options().cancel_on(self.stopping.clone().cancelled_owned());
            if file.waits() {
                options = self.given_signals.add_to(options, subject);
            }
            let monitor = self.draws_progress.then(Monitor::new);
            if let Some(monitor) = &monitor {
                options = monitored_by(options, monitor);
            }
            let run =
                live_progress::during(self.flow.run_with(&input, options)?, monitor.map(Source::InMemory));
            return Ok(run.map(|run| Ok(FinishedRun::InMemory(run))).boxed());
        };
        file.check_input(&input)?;
        let mut submit = Submit::new().headers(self.headers.clone());
        if let Some(key) = &stored_mode.key {
            submit = submit.key(line.map_or_else(|| key.clone(), |line| format!("{key}/{line}")));
        }
        let stopping = self.stopping.clone();
        let no_result = move |error: StoreError| match error.kind() {
            StoreErrorKind::ShutDown if stopping.is_cancelled() => NoResult::Suspended,
            _ => NoResult::Store(error),
        };
        let signals = self.given_signals.clone();
        Ok(
            async move {
                stored_mode.finish(&file.0, &input, submit, &signals, &subject).await.map_err(no_result)
            }
            .boxed(),
        )
    }

    /// Closes the store, if there is one, so that it is a single file again with no write-ahead log beside it.
    pub async fn close(&self) {
        if let Some(stored_mode) = &self.stored_mode {
            stored_mode.close().await;
        }
    }
}

/// Stops the runs at the first signal, and ends the process at the second.
///
/// A run in memory is cancelled, which undoes it. A stored run is left in the store to be resumed, unless the signal is
/// Ctrl-C, the flow has an undo, and the run is not waiting.
async fn stop_at_signal(
    mut signals: Signals,
    stopping: CancellationToken,
    stored_mode: Option<StoredMode>,
    has_undo: bool,
) {
    let mut wants_undo = signals.next().await == Signal::Interrupt && has_undo;
    if wants_undo && let Some(stored_mode) = &stored_mode {
        wants_undo = !stored_mode.is_only_waiting().await;
    }
    stopping.cancel();
    match stored_mode {
        Some(stored_mode) if !wants_undo => {
            let mut closing = async move { stored_mode.close().await }.boxed();
            // The first poll stops new writes, so it comes before the message that says so.
            if (&mut closing).now_or_never().is_none() {
                tokio::spawn(closing);
            }
            stderr::info(
                "\nStopping once the writes in flight have ended. Press Ctrl-C again to leave at once.\n",
            );
        }
        stored_mode => {
            if let Some(stored_mode) = stored_mode {
                stored_mode.undo.cancel();
            }
            stderr::info("\nStopping, and undoing what was done. Press Ctrl-C again to leave at once.\n");
        }
    }
    signals.exit_at_next("some steps may not have been undone").await;
}

impl StoredMode {
    async fn open(
        path: &Path,
        file_has_key: bool,
        loader: &Loader,
        args: &RunArgs,
    ) -> Result<Self, CommandError> {
        match (file_has_key, &args.key) {
            (false, None) => {
                return Err(CommandError::refused("--store needs --key, unless the file has a `key`"));
            }
            (true, Some(_)) => stderr::info("The file has a `key`, which is used in place of --key.\n"),
            _ => {}
        }
        let builder = Store::sqlite(path).loader(loader).recover(false).in_flight(usize::MAX);
        Ok(Self {
            store: builder.open().await.map_err(CommandError::refused)?,
            key: args.key.clone(),
            resend: args.resend,
            draws_progress: draws_waterfall(args),
            grace: args.grace,
            undo: CancellationToken::new(),
            open_runs: Arc::default(),
        })
    }

    async fn close(&self) {
        suspend(&self.store, self.grace).await;
    }

    fn open_runs(&self) -> MutexGuard<'_, HashSet<RunId>> {
        self.open_runs.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether there are open runs, and all of them are waiting.
    async fn is_only_waiting(&self) -> bool {
        let open_runs = self.open_runs().clone();
        for &id in &open_runs {
            if !self.store.get(id).await.is_ok_and(|run| run.status == RunStatus::Waiting) {
                return false;
            }
        }
        !open_runs.is_empty()
    }

    /// Submits a run, or finds the one that has its key, and waits for it to end.
    async fn finish(
        &self,
        flow: &FlowFile,
        input: &Json,
        submit: Submit,
        signals: &GivenSignals,
        subject: &str,
    ) -> Result<FinishedRun, StoreError> {
        let store = &self.store;
        let began = SystemTime::now();
        let id = store.submit_file(flow, input, submit).await?;
        let found = store.get(id).await?;
        let had_already_ended = found.ended_at.is_some_and(|ended| ended < began);
        let is_stuck = had_already_ended && found.status == RunStatus::Stuck;
        let is_set_aside = found.error.as_ref().is_some_and(|error| error.is_set_aside());
        if is_stuck && self.resend {
            store.retry(id).await?;
        } else if is_stuck && !is_set_aside && found.in_doubt().is_empty() {
            // A supervisor that starts the command again must not make a payment again. A version 1 report lists no
            // writes in doubt even if there are some, so the store is told not to send any again.
            retry_without_resending(store, id).await?;
        } else if found.status.has_ended() {
            signals.send(store, id).await?;
            return Ok(FinishedRun::Stored { run: Box::new(found), had_already_ended });
        }
        signals.send(store, id).await?;
        let ended = async {
            if let Some(run) = self.undo.run_until_cancelled(store.wait(id)).await {
                return run;
            }
            // If the cancellation is refused, the run's result is still wanted.
            let _ = store.cancel(id).await;
            store.wait(id).await
        };
        self.open_runs().insert(id);
        let run = tokio::select! {
            run = live_progress::during(ended, self.draws_progress.then(|| Source::Stored(store.clone(), id))) => run,
            never = announce(store, id, subject) => never,
        };
        self.open_runs().remove(&id);
        Ok(FinishedRun::Stored { run: Box::new(run?), had_already_ended: false })
    }
}
