//! A run's signals, as a store keeps them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::future::poll_fn;
use std::sync::{Arc, Mutex};
use std::task::{self, Poll, Waker};

use stepweave::unstable::journal::{Signal, SignalChange};

#[derive(Clone, Default)]
pub struct Inbox(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    values: BTreeMap<String, u64>,
    closed: BTreeSet<String>,
    is_all_closed: bool,
    /// The names whose values the run is yet to be given.
    news: VecDeque<String>,
    waker: Option<Waker>,
}

impl Inbox {
    /// Says whether the signal is accepted.
    pub fn send(&self, name: &str, value: u64) -> bool {
        let mut state = self.0.lock().unwrap();
        if state.is_all_closed || state.closed.contains(name) {
            return false;
        }
        state.values.insert(name.to_owned(), value);
        state.news.push_back(name.to_owned());
        if let Some(waker) = state.waker.take() {
            waker.wake();
        }
        true
    }

    pub fn change(&self, change: SignalChange) {
        let mut state = self.0.lock().unwrap();
        let name = match change {
            SignalChange::Open(name) => {
                state.closed.remove(&name);
                name
            }
            SignalChange::Close(name) => {
                state.closed.insert(name.clone());
                name
            }
            SignalChange::CloseAll => return state.is_all_closed = true,
            SignalChange::ReopenAtRetry(_) => return,
        };
        if state.values.contains_key(&name) {
            state.news.push_back(name);
        }
    }

    /// An operator has retried the run.
    pub fn reopen(&self) {
        let mut state = self.0.lock().unwrap();
        state.closed.clear();
        state.is_all_closed = false;
    }

    pub fn take(&self) -> Option<Signal> {
        let mut state = self.0.lock().unwrap();
        let name = state.news.pop_front()?;
        Some(Signal { value: state.values[&name].to_string(), name })
    }

    pub fn wake_on_send(&self, cx: &task::Context<'_>) {
        self.0.lock().unwrap().waker = Some(cx.waker().clone());
    }

    /// Waits until one of these names has a value.
    pub async fn any_of(&self, names: &[String]) {
        poll_fn(|cx| {
            self.wake_on_send(cx);
            let state = self.0.lock().unwrap();
            if names.iter().any(|name| state.values.contains_key(name)) {
                Poll::Ready(())
            } else {
                Poll::Pending
            }
        })
        .await;
    }
}
