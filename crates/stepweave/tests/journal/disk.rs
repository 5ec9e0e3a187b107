//! A journal on a slow disk.

use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{self, Poll};
use std::time::Duration;

use stepweave::unstable::journal::{Entry, Journal, Signal, SignalChange};
use tokio::time::{Instant, Sleep, sleep_until};

use crate::inbox::Inbox;

enum Write {
    Entry(Entry),
    Signals(SignalChange),
    Rewrite(Vec<Entry>),
}

/// Takes 3 ms over each save. What it has not saved when it is dropped is lost.
pub struct SlowJournal {
    disk: Arc<Mutex<Vec<String>>>,
    inbox: Inbox,
    unsent: Vec<Write>,
    saving: Option<(Vec<Write>, Pin<Box<Sleep>>)>,
    saved: usize,
    /// No save that begins in this span ends before the span does.
    pub full: Option<std::ops::Range<Instant>>,
    was_unwritable: bool,
    pub has_handled_cancel: bool,
}

impl SlowJournal {
    pub fn new(disk: Arc<Mutex<Vec<String>>>, inbox: Inbox) -> Self {
        Self {
            disk,
            inbox,
            unsent: Vec::new(),
            saving: None,
            saved: 0,
            full: None,
            was_unwritable: false,
            has_handled_cancel: false,
        }
    }

    /// A store saves the last entries together with the result.
    pub fn save_rest(mut self) {
        let saving = self.saving.take().into_iter().flat_map(|(writes, _)| writes);
        let rest = Vec::from_iter(saving.chain(std::mem::take(&mut self.unsent)));
        self.save(rest);
        self.inbox.change(SignalChange::CloseAll);
    }

    fn save(&mut self, writes: Vec<Write>) {
        let line = |entry: &Entry| serde_json::to_string(entry).unwrap();
        for write in writes {
            match write {
                Write::Entry(entry) => {
                    self.saved += 1;
                    self.disk.lock().unwrap().push(line(&entry));
                }
                Write::Signals(change) => self.inbox.change(change),
                Write::Rewrite(entries) => *self.disk.lock().unwrap() = entries.iter().map(line).collect(),
            }
        }
    }
}

impl Journal for SlowJournal {
    fn append(&mut self, entry: Entry) {
        self.unsent.push(Write::Entry(entry));
    }

    fn poll_saved(&mut self, cx: &mut task::Context<'_>) -> usize {
        if let Some((writes, _)) = self.saving.take_if(|(_, wait)| wait.as_mut().poll(cx).is_ready()) {
            self.save(writes);
            // This may have been called for the signals alone, or for the entries alone.
            cx.waker().wake_by_ref();
        }
        if self.saving.is_none() && !self.unsent.is_empty() {
            let now = Instant::now();
            let blocked_until = self.full.as_ref().filter(|full| full.contains(&now)).map(|full| full.end);
            self.was_unwritable |= blocked_until.is_some();
            let saved_at = blocked_until.unwrap_or(now) + Duration::from_millis(3);
            self.saving = Some((std::mem::take(&mut self.unsent), Box::pin(sleep_until(saved_at))));
            return self.poll_saved(cx);
        }
        self.saved
    }

    fn change_signals(&mut self, change: SignalChange) {
        self.unsent.push(Write::Signals(change));
    }

    fn poll_signal(&mut self, cx: &mut task::Context<'_>) -> Poll<Option<Signal>> {
        self.poll_saved(cx);
        self.inbox.wake_on_send(cx);
        let mut unsaved = self.saving.iter().flat_map(|(writes, _)| writes).chain(&self.unsent);
        match self.inbox.take() {
            None if unsaved.any(|write| matches!(write, Write::Signals(_))) => Poll::Pending,
            signal => Poll::Ready(signal),
        }
    }

    fn cancel_handled(&mut self) {
        self.has_handled_cancel = true;
    }

    fn take_unwritable(&mut self) -> bool {
        std::mem::take(&mut self.was_unwritable)
    }

    fn rewrite(&mut self, entries: Vec<Entry>) {
        self.unsent.push(Write::Rewrite(entries));
    }
}
