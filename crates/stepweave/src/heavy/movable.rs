//! Polls a whole future on a blocking thread, from when it says that it handles large values.
//!
//! A stored run saves, replays and reports its values in plain calls, all over its code. Moving its polls covers them
//! all. Between polls the future holds no thread.

use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{self, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use tokio::sync::Notify;

use super::lanes::{Lane, Owner, offload};
use crate::value::pin_in_place;

/// For how long a future that keeps waking itself keeps its thread.
const TIME_SLICE: Duration = Duration::from_millis(10);

thread_local! {
    /// The placement of the innermost [`movable`] future that this thread is polling.
    static CURRENT: RefCell<Option<Placement>> = const { RefCell::new(None) };
}

#[derive(Default)]
struct Placement {
    /// The lane of the present poll, or `None` on the runtime.
    lane: Option<Lane>,
    /// The future saves no values, so the sizes of its steps' values do not move it.
    ignores_values: bool,
    /// Who the future works for, if it has said so since it was made, and the lane that it asks for its next poll.
    owner: Option<Owner>,
    next_lane: Option<Lane>,
    bytes_handled: usize,
    stays_moved: bool,
    /// The parts of the future that go on once it has moved.
    waiting: Vec<Waker>,
    /// When the present poll was queued in its lane.
    queued_at: Option<tokio::time::Instant>,
    kept_for_poll: Vec<Box<dyn Send>>,
}

impl Placement {
    fn wanted_lane(&self) -> Option<Lane> {
        let must_move = self.stays_moved || !self.waiting.is_empty();
        Lane::for_bytes(self.bytes_handled)
            .filter(|_| !self.ignores_values)
            .or(self.next_lane)
            .or(must_move.then_some(Lane::Short))
    }

    fn poll<F: Future>(&mut self, future: Pin<&mut F>, cx: &mut task::Context<'_>) -> Poll<F::Output> {
        struct Restore<'a>(&'a mut Placement, Option<Placement>);

        impl Drop for Restore<'_> {
            fn drop(&mut self) {
                *self.0 = CURRENT.replace(self.1.take()).unwrap_or_default();
                self.0.kept_for_poll.clear();
            }
        }

        self.lane = self.wanted_lane();
        self.next_lane = None;
        self.waiting.drain(..).for_each(Waker::wake);
        let outer = CURRENT.replace(Some(std::mem::take(self)));
        let _restore = Restore(self, outer);
        future.poll(cx)
    }
}

/// Polls `future` in place until it calls [`handle_bytes`] with enough of them, or [`move_for_good`].
///
/// If this is dropped during a poll on another thread, `future` is dropped there as that poll ends.
pub fn movable<F>(owner: Owner, future: F) -> impl Future<Output = F::Output> + Send
where
    F: Future<Output: Send + 'static> + Send + 'static,
{
    poll_where_wanted(owner, Placement::default(), Box::pin(future))
}

/// Like [`movable`], for a request whose run may be in memory. The run's values do not move it: only
/// [`move_once_for`] and [`move_for_fan_out`] do.
#[inline]
pub fn movable_request<F>(owner: Owner, make: impl FnOnce() -> F) -> impl Future<Output = F::Output> + Send
where
    F: Future<Output: Send + 'static> + Send + 'static,
{
    poll_where_wanted(owner, Placement { ignores_values: true, ..Placement::default() }, pin_in_place(make))
}

async fn poll_where_wanted<F>(owner: Owner, mut placement: Placement, mut future: Pin<Box<F>>) -> F::Output
where
    F: Future<Output: Send + 'static> + Send + 'static,
{
    loop {
        let in_place = poll_fn(|cx| match placement.poll(future.as_mut(), cx) {
            Poll::Pending if placement.wanted_lane().is_some() => Poll::Ready(None),
            polled => polled.map(Some),
        });
        if let Some(output) = in_place.await {
            return output;
        }
        let woken = Arc::new(Woken::default());
        while let Some(lane) = placement.wanted_lane() {
            if placement.lane == Some(lane) && placement.waiting.is_empty() {
                woken.0.notified().await;
            }
            let woken = Arc::clone(&woken);
            placement.queued_at = Some(tokio::time::Instant::now());
            let polling = offload(placement.owner.unwrap_or(owner), lane, move |is_abandoned| {
                let began = Instant::now();
                let waker = Waker::from(Arc::clone(&woken));
                loop {
                    let polled = placement.poll(future.as_mut(), &mut task::Context::from_waker(&waker));
                    placement.queued_at = None;
                    let goes_on = polled.is_pending()
                        && placement.wanted_lane() == Some(lane)
                        && began.elapsed() < TIME_SLICE
                        && !is_abandoned.load(Ordering::Relaxed)
                        && woken.0.notified().now_or_never().is_some();
                    if !goes_on {
                        return (future, placement, polled);
                    }
                }
            });
            match polling.await {
                (_, _, Poll::Ready(output)) => return output,
                (same_future, same_placement, Poll::Pending) => {
                    (future, placement) = (same_future, same_placement)
                }
            }
        }
    }
}

#[derive(Default)]
struct Woken(Notify);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}

/// Says that the [`movable`] future around this call, if there is one, is about to handle this many more bytes. It
/// returns in the lane that suits their sum.
pub async fn handle_bytes(bytes: usize) {
    with_current(|placement| placement.bytes_handled = placement.bytes_handled.saturating_add(bytes));
    wait_until(|placement| placement.lane == placement.wanted_lane() || placement.wanted_lane().is_none())
        .await;
}

/// Takes all later polls of the [`movable`] future around this call off the runtime.
pub fn move_for_good() {
    with_current(|placement| placement.stays_moved |= !placement.ignores_values);
}

/// Takes the rest of this poll and all later ones off the runtime, for a run that is about to open a wide fan-out. Opening
/// and closing one takes time in proportion to its items.
pub async fn move_for_fan_out() {
    with_current(|placement| placement.stays_moved = true);
    move_once().await;
}

/// Takes the rest of this poll off the runtime, if a [`movable`] future is around it.
pub async fn move_once() {
    wait_until(|placement| placement.lane.is_some()).await;
}

/// Like [`move_once`], if the rest of this poll handles so many bytes for this flow that it is heavy.
#[inline]
pub async fn move_once_for(flow: &str, bytes: usize) {
    let Some(lane) = Lane::for_bytes(bytes) else { return };
    with_current(|placement| {
        placement.owner = Some(Owner::named(flow));
        placement.next_lane = placement.lane.is_none().then_some(lane);
    });
    move_once().await;
}

/// Drops `guard` when the present poll of the [`movable`] future around this call ends, or at once if there is none.
pub fn keep_for_poll(guard: impl Send + 'static) {
    with_current(|placement| placement.kept_for_poll.push(Box::new(guard)));
}

/// When the present poll of the [`movable`] future around this call was queued for its thread. It is given once.
pub(crate) fn take_queued_at() -> Option<tokio::time::Instant> {
    with_current(|placement| placement.queued_at.take()).flatten()
}

fn wait_until(is_placed: fn(&Placement) -> bool) -> impl Future<Output = ()> {
    poll_fn(move |cx| {
        let polled = with_current(|placement| {
            if is_placed(placement) {
                return Poll::Ready(());
            }
            placement.waiting.push(cx.waker().clone());
            Poll::Pending
        });
        polled.unwrap_or(Poll::Ready(()))
    })
}

fn with_current<T>(change: impl FnOnce(&mut Placement) -> T) -> Option<T> {
    CURRENT.with_borrow_mut(|current| current.as_mut().map(change))
}
