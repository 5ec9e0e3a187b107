//! Plays the demo's scenarios: in memory, or in a store if the flow waits.

use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use stepweave::{Report, RunId};
use stepweave_durable::unstable::testing::with_clock;
use stepweave_durable::{Store, Submit};
use stepweave_file::{FlowFile, Json, Loader};

use super::scenarios::{Scenario, WakeUp};
use super::shop::Shop;
use crate::exit::CommandError;
use crate::stdout;
use crate::terminal::FAINT;

pub struct Player<'a> {
    pub shop: &'a Shop,
    pub loader: Loader,
    /// Holds the flow files.
    pub folder: &'a Path,
}

pub struct PlayedRun {
    pub report: Report,
    pub output: Option<Json>,
}

impl Player<'_> {
    pub async fn play(&mut self, scenario: &Scenario, input: &Json) -> Result<PlayedRun, CommandError> {
        let flow = self.load(scenario.file)?;
        let Some(wake_up) = &scenario.wake_up else {
            let run = flow.run(input).map_err(CommandError::failed)?.await;
            return Ok(PlayedRun { report: run.report().clone(), output: run.result().ok().cloned() });
        };
        let mut store = self.open_store(Arc::default()).await?;
        let id = store.submit_file(&flow, input, Submit::new()).await.map_err(CommandError::failed)?;
        self.show_wait(&store, id).await?;
        match *wake_up {
            WakeUp::Flow { file, input, beforehand } => {
                beforehand(&mut self.shop.state());
                stdout::styled(format_args!("{FAINT}  then:{FAINT:#} {file} runs with {input}\n"))?;
                let input: Json = input.parse().map_err(CommandError::failed)?;
                let sent = store.run_file(&self.load(file)?, &input, Submit::new()).await;
                sent.and_then(|run| run.output::<Json>()).map_err(CommandError::failed)?;
            }
            WakeUp::Restart { later } => {
                let shown = humantime::format_duration(later);
                let line =
                    format!("the store is closed, and opened again, and its clock is set {shown} ahead");
                stdout::styled(format_args!("{FAINT}  then:{FAINT:#} {line}\n"))?;
                store.shutdown(Duration::ZERO).await;
                // Time that passed while the store was closed would be an outage, for which the wait gets more time.
                let clock_ahead = Arc::new(OnceLock::new());
                store = self.open_store(Arc::clone(&clock_ahead)).await?;
                clock_ahead.get_or_init(|| later);
            }
        }
        let run = store.wait(id).await.map_err(CommandError::failed)?;
        store.shutdown(Duration::ZERO).await;
        let report =
            run.report().ok_or_else(|| CommandError::failed(format!("the run is {}", run.status)))?;
        Ok(PlayedRun { report: report.clone(), output: run.output().ok() })
    }

    async fn show_wait(&self, store: &Store, id: RunId) -> Result<(), CommandError> {
        let run = store.wait_while_active(id).await.map_err(CommandError::failed)?;
        let signals = run.waiting.as_ref().map(|waiting| waiting.signals.join("`, `")).unwrap_or_default();
        stdout::styled(format_args!(
            "{FAINT} first:{FAINT:#} the run is {} for `{signals}`, on disk\n",
            run.status
        ))
    }

    fn load(&mut self, file: &str) -> Result<FlowFile, CommandError> {
        Ok(self.loader.load(self.folder.join(file))?)
    }

    async fn open_store(&self, clock_ahead: Arc<OnceLock<Duration>>) -> Result<Store, CommandError> {
        let builder = Store::sqlite(self.folder.join(".scenarios.db")).loader(&self.loader);
        with_clock(builder, move || SystemTime::now() + clock_ahead.get().copied().unwrap_or_default())
            .open()
            .await
            .map_err(CommandError::failed)
    }
}
