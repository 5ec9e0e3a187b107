//! A run's signals. The workflow decides whether one is in time, so a signal and a timeout cannot both win.

use std::collections::BTreeMap;

use stepweave::unstable::journal::{Coordinator, SignalChange};
use stepweave_durable::unstable::backend::{NameState, Unclaimed, judge_signal};

use crate::format::{SentSignal, SignalData, SignalOutline, SignalRejection, SignalState};

#[derive(Default)]
pub struct Inbox {
    names: BTreeMap<String, SignalState>,
    unclaimed: Unclaimed,
    /// The run is failing, cancelled or returning, and takes only the signals that a wait asks for after that.
    is_closed: bool,
    /// If a retry would take the run forward: the names whose waits it would begin again.
    reopened_by_retry: Option<Vec<String>>,
    /// The names that have got a value since the coordinator was last told.
    arrived: Vec<String>,
}

impl Inbox {
    /// Goes on from what [`saved`](Self::saved) gave. The coordinator says again whether the run is failing.
    pub fn restore(names: BTreeMap<String, SignalState>) -> Self {
        let mut unclaimed = Unclaimed::default();
        for state in names.values() {
            if let SignalState::Unclaimed(data) = state {
                unclaimed.signals += 1;
                unclaimed.bytes += data.bytes;
            }
        }
        Self { names, unclaimed, ..Self::default() }
    }

    pub fn saved(&self) -> BTreeMap<String, SignalState> {
        self.names.clone()
    }

    pub fn digest(&self, name: &str) -> Option<String> {
        self.data(name).map(|data| data.digest.clone())
    }

    fn data(&self, name: &str) -> Option<&SignalData> {
        match self.names.get(name)? {
            SignalState::Unclaimed(data) | SignalState::Claimed(data) => Some(data),
            SignalState::Awaited | SignalState::Closed => None,
        }
    }

    /// Decides whether a signal may be [added](Self::add).
    pub fn judge(&self, signal: &SignalOutline, is_run_open: bool) -> Result<(), SignalRejection> {
        let name = match self.names.get(&signal.name) {
            None => NameState::Unused,
            Some(SignalState::Awaited) => NameState::Awaited,
            Some(SignalState::Closed) => NameState::Closed,
            Some(SignalState::Unclaimed(data) | SignalState::Claimed(data)) => {
                return Err(SignalRejection::Taken { digest: data.digest.clone() });
            }
        };
        let is_open = is_run_open && (name == NameState::Awaited || !self.is_closed);
        judge_signal(name, is_open, self.unclaimed, signal.bytes).map_err(SignalRejection::Refused)?;
        Ok(())
    }

    pub fn add(&mut self, SentSignal { name, data }: SentSignal) {
        self.unclaimed.signals += 1;
        self.unclaimed.bytes += data.bytes;
        self.names.insert(name.clone(), SignalState::Unclaimed(data));
        self.arrived.push(name);
    }

    pub fn has_arrivals(&self) -> bool {
        !self.arrived.is_empty()
    }

    /// Gives the coordinator's waits their signals, and takes its word on which names are open. Returns the bytes of the
    /// signals that have arrived since the last call.
    pub fn exchange(&mut self, coordinator: &mut Coordinator<'_>) -> usize {
        let mut bytes = 0;
        for name in std::mem::take(&mut self.arrived) {
            bytes += self.data(&name).map_or(0, |data| name.len() + data.value.len() + data.digest.len());
            if self.deliver(&name, coordinator) {
                self.open(name);
            }
        }
        // Delivering a signal may lead to more changes.
        while let changes = coordinator.take_signal_changes()
            && !changes.is_empty()
        {
            for change in changes {
                match change {
                    SignalChange::Open(name) => {
                        self.deliver(&name, coordinator);
                        self.open(name);
                    }
                    SignalChange::Close(name) if self.data(&name).is_some() => {}
                    SignalChange::Close(name) => {
                        self.names.insert(name, SignalState::Closed);
                    }
                    SignalChange::CloseAll => {
                        self.is_closed = true;
                        self.names.retain(|_, state| !matches!(state, SignalState::Awaited));
                    }
                    SignalChange::ReopenAtRetry(names) => self.reopened_by_retry = Some(names),
                }
            }
        }
        bytes
    }

    /// Returns whether a wait took the name's value.
    fn deliver(&self, name: &str, coordinator: &mut Coordinator<'_>) -> bool {
        self.data(name).is_some_and(|data| coordinator.signal(name, &data.value))
    }

    /// Notes that a wait has asked for a name.
    fn open(&mut self, name: String) {
        let state = match self.names.remove(&name) {
            Some(SignalState::Unclaimed(data)) => {
                self.unclaimed.signals -= 1;
                self.unclaimed.bytes -= data.bytes;
                SignalState::Claimed(data)
            }
            Some(claimed @ SignalState::Claimed(_)) => claimed,
            Some(SignalState::Awaited | SignalState::Closed) | None => SignalState::Awaited,
        };
        self.names.insert(name, state);
    }

    /// Reopens what was closed only until an operator's retry. The values stay.
    pub fn reopen(&mut self) {
        let Some(names) = self.reopened_by_retry.take() else { return };
        self.is_closed = false;
        for name in names {
            if matches!(self.names.get(&name), Some(SignalState::Closed)) {
                self.names.remove(&name);
            }
        }
    }
}
