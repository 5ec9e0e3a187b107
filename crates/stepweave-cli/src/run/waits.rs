//! What `stepweave run` does about waits: it sends the signals of `--signal`, and says what a run is waiting for.

use std::time::{Duration, SystemTime};

use stepweave::unstable::compiler::WaitObserver;
use stepweave::{RunId, RunOptions, Signal, Signals};
use stepweave_draw::text::printable;
use stepweave_durable::{Store, StoreError, StoreErrorKind};
use stepweave_file::Json;
use stepweave_file::unstable::stored::StoredFile;

use crate::exit::CommandError;
use crate::stderr;

/// A timer is not mentioned unless it is longer than this.
const SHORT_WAIT: Duration = Duration::from_secs(5);
const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// The name and the value of each `--signal`.
#[derive(Clone)]
pub struct GivenSignals(Vec<(String, Json)>);

impl GivenSignals {
    /// Refuses what the flow could not take, so that nothing runs with a mistyped signal.
    pub fn parse(arguments: &[String], file: &StoredFile) -> Result<Self, CommandError> {
        let mut signals: Vec<(String, Json)> = Vec::new();
        for argument in arguments {
            let Some((name, json)) = argument.split_once('=') else {
                return Err(CommandError::refused(
                    r#"--signal takes NAME=JSON, as in 'decision={"approved": true}'"#,
                ));
            };
            let refused = |reason: String| CommandError::refused(format!("--signal {name}: {reason}"));
            let value = json.parse().map_err(|error| refused(format!("its value is not JSON: {error}")))?;
            file.save_signal(name, json).map_err(|error| refused(error.to_string()))?;
            if signals.iter().any(|(earlier, _)| earlier == name) {
                return Err(refused("it is given twice".into()));
            }
            signals.push((name.into(), value));
        }
        Ok(Self(signals))
    }

    /// Gives a run in memory its signals, and makes it say when it begins to wait. `subject` is what the run is called.
    pub fn add_to(&self, options: RunOptions, subject: String) -> RunOptions {
        let inbox = Signals::new();
        for (name, value) in &self.0 {
            if let Err(error) = inbox.send(&Signal::named(name), value.clone()) {
                stderr::warn(format_args!("--signal {name} was not sent: {error}"));
            }
        }
        let observer = move |signal: Option<&str>, due: SystemTime| match signal {
            Some(name) => say(&format!(
                "{subject} waits for the signal `{name}` until {}. A run in memory gets signals only at its start: \
                 press Ctrl-C, and run it again with {}. With --store, a run can get them later.",
                to_second(due),
                flag_for(name),
            )),
            None if is_far_off(due) => say(&format!("{subject} waits until {}.", to_second(due))),
            None => {}
        };
        options.signals(&inbox).value(WaitObserver(Box::new(observer)))
    }

    /// Sends the signals to a stored run. One that is too late is only mentioned, since the run's result is still wanted.
    pub async fn send(&self, store: &Store, id: RunId) -> Result<(), StoreError> {
        for (name, value) in &self.0 {
            match store.signal_json(id, name, &value.to_string()).await {
                Err(error) if error.kind() == StoreErrorKind::SignalTooLate => stderr::warn(error),
                sent => drop(sent?),
            }
        }
        Ok(())
    }
}

/// Says what a stored run waits for, whenever that changes. It never returns.
pub async fn announce<T>(store: &Store, id: RunId, subject: &str) -> T {
    let mut last_said = String::new();
    loop {
        // Sleeping first spares the store for runs that end quickly.
        tokio::time::sleep(POLL_INTERVAL).await;
        let Ok(Some(waiting)) = store.wait_while_active(id).await.map(|run| run.waiting.clone()) else {
            continue;
        };
        let message = match (&waiting.signals[..], waiting.until) {
            (names @ [first, ..], _) => format!(
                "{subject} waits for the signal `{}`. To send it, press Ctrl-C, which keeps the run, and give the \
                 same command with {}.",
                names.join("` and `"),
                flag_for(first),
            ),
            ([], Some(due)) => format!(
                "{subject} waits until {}. Ctrl-C keeps the run, and the same command resumes it.",
                to_second(due)
            ),
            ([], None) => continue,
        };
        if message != last_said {
            say(&message);
            last_said = message;
        }
    }
}

fn flag_for(signal: &str) -> String {
    format!("--signal '{}=JSON'", signal.replace('\'', r"'\''"))
}

fn is_far_off(time: SystemTime) -> bool {
    time > SystemTime::now() + SHORT_WAIT
}

fn to_second(time: SystemTime) -> humantime::Rfc3339Timestamp {
    humantime::format_rfc3339_seconds(time)
}

fn say(message: &str) {
    stderr::info(printable(message) + "\n");
}
