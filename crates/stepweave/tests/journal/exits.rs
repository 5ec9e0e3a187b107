//! The ways in which a journalled run returns without having ended: suspended, or with a journal that it cannot replay.

use std::sync::{Arc, Mutex};
use std::task;
use std::time::Duration;

use stepweave::unstable::journal::{
    Entry, Exit, Journal, Mismatch, Mode, ReplayError, Suspension, run_journalled,
};
use stepweave::{Flow, Needs, Run, RunOptions, Status, Step};
use tokio::time::sleep;

use crate::disk::SlowJournal;
use crate::restarts::stored;
use crate::{Numbers, Stored};

/// The journal of a store that is closing.
struct Closing(SlowJournal);

impl Journal for Closing {
    fn append(&mut self, entry: Entry) {
        self.0.append(entry);
    }

    fn poll_saved(&mut self, cx: &mut task::Context<'_>) -> usize {
        self.0.poll_saved(cx)
    }

    fn begin_write(&mut self) -> bool {
        false
    }

    fn begin_wait(&mut self) -> bool {
        false
    }
}

async fn run_while_closing(stored: &Stored, options: RunOptions) -> Result<Exit<Run<u64>>, ReplayError> {
    let mut journal = Closing(stored.journal());
    run_journalled(&stored.flow, 0, options, stored.saved_run(), &Numbers, Mode::Local(&mut journal)).await
}

#[tokio::test(start_paused = true)]
async fn a_run_whose_write_is_refused_saves_its_reads_and_is_suspended() {
    let calls = Arc::new(Mutex::new(Vec::new()));
    let step = |name: &'static str| {
        let calls = Arc::clone(&calls);
        Step::new(name, (), async move |_, ()| {
            calls.lock().unwrap().push(name);
            sleep(Duration::from_millis(50)).await;
            Ok(1u64)
        })
    };
    let (mut flow, _) = Flow::builder::<u64>("order");
    flow.add(step("read"));
    let write = flow.add(step("write").writes());
    let stored = stored(flow.build(write).unwrap());

    let exit = run_while_closing(&stored, RunOptions::new()).await.unwrap();
    assert_eq!(exit.map(drop), Exit::Suspended(Suspension::Closing));
    assert_eq!(*calls.lock().unwrap(), ["read"]);
    assert_eq!(stored.go_on().await.status(), Status::Succeeded);
    assert_eq!(*calls.lock().unwrap(), ["read", "write"]);
}

#[tokio::test(start_paused = true)]
async fn a_wait_that_is_refused_counts_from_when_the_run_is_resumed() {
    let (mut flow, input) = Flow::builder::<u64>("order");
    flow.add(Step::sleep("nap", Duration::from_secs(60)));
    let stored = stored(flow.build(input).unwrap());
    let exit = run_while_closing(&stored, RunOptions::new()).await.unwrap();
    assert_eq!(exit.map(drop), Exit::Suspended(Suspension::Closing));
    sleep(Duration::from_secs(100)).await;
    assert_eq!(stored.go_on().await.report().elapsed.as_secs(), 160);
}

#[tokio::test(start_paused = true)]
async fn a_suspended_run_can_be_cancelled_while_writes_are_still_refused() {
    let (mut flow, _) = Flow::builder::<u64>("order");
    let write = flow.add(Step::new("write", (), async |_, ()| Ok(1u64)).writes());
    let stored = stored(flow.build(write).unwrap());
    let exit = run_while_closing(&stored, RunOptions::new()).await.unwrap();
    assert_eq!(exit.map(drop), Exit::Suspended(Suspension::Closing));
    let exit = run_while_closing(&stored, RunOptions::new().cancel_on(async {})).await.unwrap();
    assert_eq!(exit.map(|run| run.status()), Exit::Ended(Status::Cancelled));
}

#[tokio::test(start_paused = true)]
async fn a_journal_that_does_not_fit_is_told_from_a_value_that_does_not_read() {
    let error_of = async |journal: &[&str]| {
        let (mut flow, _) = Flow::builder::<u64>("order");
        let first = flow.step("first", (), async |_, ()| Ok(1u64));
        flow.for_each(().map(|()| vec![1u64]), |item| Step::new("each", item, async |_, item| Ok(item)));
        let stored = stored(flow.build(first).unwrap());
        stored.disk.lock().unwrap().extend(journal.iter().map(|line| line.to_string()));
        run_while_closing(&stored, RunOptions::new()).await.unwrap_err()
    };

    let error = error_of(&[r#"{"at_us":0,"step":"first","event":"undone"}"#]).await;
    assert!(matches!(error, ReplayError::Mismatch { mismatch: Mismatch::NotReached, .. }), "{error:?}");

    let error = error_of(&[r#"{"at_us":0,"step":"each","event":{"opened":{"items":2}}}"#]).await;
    assert!(matches!(error, ReplayError::Mismatch { .. }), "{error:?}");
    assert_eq!(error.to_string(), "step `each` had 2 items, and now has 1");

    let error = error_of(&[r#"{"at_us":0,"step":"first","event":{"succeeded":{"value":"x"}}}"#]).await;
    assert!(matches!(error, ReplayError::UnreadableValue { .. }), "{error:?}");
    assert_eq!(
        error.to_string(),
        "step `first` left a value that cannot be read: invalid digit found in string"
    );
}
