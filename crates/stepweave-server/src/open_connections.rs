//! Lists a listener's connections, so that those which only idle can be closed when a new one needs the room.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use stepweave_file::unstable::serving::IdleConnections;
use tokio::time::Instant;

use crate::connection::Control;

/// A request does not report here, to stay cheap. So idle connections are searched for, at most this often.
const SEARCH_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct OpenConnections(Mutex<State>);

#[derive(Default)]
struct State {
    open: HashMap<u64, Control>,
    last_id: u64,
    /// What the last search found, with the one that has idled longest last.
    idle: Vec<(Reverse<Instant>, u64)>,
    searched_at: Option<Instant>,
}

/// Keeps a connection listed until it is dropped.
pub struct Listed(Arc<OpenConnections>, u64);

impl OpenConnections {
    pub fn add(self: &Arc<Self>, control: Control) -> Listed {
        let mut state = self.lock();
        state.last_id += 1;
        let id = state.last_id;
        state.open.insert(id, control);
        Listed(Arc::clone(self), id)
    }

    /// Closes the connection that has idled longest. Returns whether there was one.
    pub fn close_idle(&self) -> bool {
        let mut state = self.searched();
        while let Some((_, id)) = state.idle.pop() {
            if let Some(control) = state.open.get(&id).filter(|control| control.resting_since().is_some()) {
                control.close();
                state.open.remove(&id);
                return true;
            }
        }
        false
    }

    fn searched(&self) -> MutexGuard<'_, State> {
        let mut state = self.lock();
        if state.searched_at.is_none_or(|time| time.elapsed() >= SEARCH_INTERVAL) {
            let idle =
                state.open.iter().filter_map(|(&id, control)| Some((Reverse(control.resting_since()?), id)));
            state.idle = idle.collect();
            state.idle.sort_unstable();
            state.searched_at = Some(Instant::now());
        }
        state
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl IdleConnections for OpenConnections {
    fn count(&self) -> usize {
        self.searched().idle.len()
    }

    fn close_one(&self) {
        self.close_idle();
    }
}

impl Drop for Listed {
    fn drop(&mut self) {
        self.0.lock().open.remove(&self.1);
    }
}
