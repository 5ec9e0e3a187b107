//! Shares the process's file descriptors among its sockets.
//!
//! A process that has run out can open nothing: not its store's files, and no connection for a health check. So the
//! connections to backends and from callers take their descriptors from one count, which leaves some for all else. No one
//! backend, and no one flow's callers, may take them all.

use std::fs::File;
use std::io;
use std::pin::pin;
use std::sync::{Arc, LazyLock, Mutex, PoisonError, Weak};
use std::time::Duration;

use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Instant, sleep_until, timeout_at};

/// An eighth of the limit is left for the store, the admin address, databases and files, within these bounds.
const MIN_KEPT: usize = 32;
const MAX_KEPT: usize = 256;

/// One origin or flow takes no more descriptors once it has this many for each that is free.
const MAX_TAKEN_PER_FREE: usize = 4;

/// How often a waiter looks for an idle connection to close.
const CLOSE_INTERVAL: Duration = Duration::from_millis(50);

/// `EMFILE` and `ENFILE`, which have these numbers on every Unix.
const SHORTAGE_CODES: [i32; 2] = [24, 23];

/// The soft limit when a socket is first opened. A program that raises it does so before that.
static LIMIT: LazyLock<usize> = LazyLock::new(read_limit);
static FREE: LazyLock<Semaphore> = LazyLock::new(|| Semaphore::new(Descriptor::for_sockets()));
static POOLS: Mutex<Vec<Weak<dyn IdleConnections>>> = Mutex::new(Vec::new());

#[cfg(unix)]
fn read_limit() -> usize {
    let soft = rlimit::Resource::NOFILE.get_soft().ok();
    soft.and_then(|soft| usize::try_from(soft).ok()).unwrap_or(usize::MAX)
}

#[cfg(not(unix))]
fn read_limit() -> usize {
    usize::MAX
}

/// Connections that can give up their descriptors.
pub trait IdleConnections: Send + Sync {
    /// How many could be closed.
    fn count(&self) -> usize;

    /// Closes the one that has idled longest.
    fn close_one(&self);
}

fn pools() -> Vec<Arc<dyn IdleConnections>> {
    POOLS.lock().unwrap_or_else(PoisonError::into_inner).iter().filter_map(Weak::upgrade).collect()
}

/// Counts the descriptors of one origin, each of which keeps a clone.
#[derive(Clone, Default)]
pub(crate) struct Share(Arc<()>);

impl Share {
    fn has_room(&self) -> bool {
        Descriptor::leaves_room(Arc::strong_count(&self.0) - 1)
    }

    pub fn try_acquire(&self) -> Option<(Descriptor, Self)> {
        Some((self.has_room().then(Descriptor::try_acquire)??, self.clone()))
    }

    /// Like [`Descriptor::acquire`], but first waits for room in the share, unless it `may_exceed` that.
    pub async fn acquire(&self, max_wait: Duration, may_exceed: bool) -> Option<(Descriptor, Self)> {
        let give_up_at = Instant::now() + max_wait;
        while !may_exceed && !self.has_room() {
            if Instant::now() >= give_up_at {
                return None;
            }
            sleep_until(give_up_at.min(Instant::now() + CLOSE_INTERVAL)).await;
        }
        let counted = self.clone();
        Some((Descriptor::acquire(give_up_at.saturating_duration_since(Instant::now())).await?, counted))
    }
}

/// The right to have one socket open, until this is dropped.
pub struct Descriptor(#[expect(dead_code, reason = "it is there to be dropped")] SemaphorePermit<'static>);

impl Descriptor {
    /// How many descriptors the process may have.
    pub fn limit() -> usize {
        *LIMIT
    }

    /// How many of them are for connections to backends and from callers.
    pub fn for_sockets() -> usize {
        let limit = Self::limit();
        let kept = (limit / 8).clamp(MIN_KEPT, MAX_KEPT).min(limit / 2);
        (limit - kept).min(Semaphore::MAX_PERMITS)
    }

    /// Logs a warning if the limit leaves room for fewer sockets than this. `setting` is what asks for that many.
    pub fn warn_if_fewer_than(sockets: usize, setting: &str) {
        if Self::for_sockets() < sockets {
            tracing::warn!(
                limit = Self::limit(),
                needed = sockets.saturating_add(MAX_KEPT),
                "the limit on open files is too low for {setting}, so work may be rejected; raise it with `ulimit -n` \
                 or `LimitNOFILE`"
            );
        }
    }

    /// Lets these connections be closed when descriptors are short.
    pub fn register(pool: Weak<dyn IdleConnections>) {
        let mut pools = POOLS.lock().unwrap_or_else(PoisonError::into_inner);
        pools.retain(|pool| pool.strong_count() > 0);
        pools.push(pool);
    }

    /// Whether an origin or a flow that has `taken` this many may have another. Those of idle connections count as free.
    #[inline]
    pub fn leaves_room(taken: usize) -> bool {
        let (needed, free) = (taken.div_ceil(MAX_TAKEN_PER_FREE), FREE.available_permits());
        needed <= free || needed <= free + pools().iter().map(|pool| pool.count()).sum::<usize>()
    }

    /// Takes one if any is free.
    pub fn try_acquire() -> Option<Self> {
        FREE.try_acquire().ok().map(Self)
    }

    /// Takes one, and closes idle connections to get it. Gives `None` if none comes free within `max_wait`.
    pub async fn acquire(max_wait: Duration) -> Option<Self> {
        if let Some(free) = Self::try_acquire() {
            return Some(free);
        }
        let give_up_at = Instant::now() + max_wait;
        let mut acquiring = pin!(FREE.acquire());
        loop {
            Self::close_idle(1);
            let wake_at = give_up_at.min(Instant::now() + CLOSE_INTERVAL);
            match timeout_at(wake_at, &mut acquiring).await {
                Ok(permit) => return permit.ok().map(Self),
                Err(_) if wake_at == give_up_at => return None,
                Err(_) => {}
            }
        }
    }

    /// Closes up to `most` idle connections, from the pools that have most. Returns whether there were any.
    /// Their descriptors come free a moment later.
    pub fn close_idle(most: usize) -> bool {
        let pools = pools();
        for closed in 0..most {
            let fullest = pools.iter().map(|pool| (pool.count(), pool)).max_by_key(|&(count, _)| count);
            match fullest {
                Some((1.., pool)) => pool.close_one(),
                _ => return closed > 0,
            }
        }
        true
    }

    /// Whether the system has refused a descriptor.
    pub fn is_shortage(error: &io::Error) -> bool {
        cfg!(unix) && error.raw_os_error().is_some_and(|code| SHORTAGE_CODES.contains(&code))
    }
}

/// Whether a connection that has just failed with this message lacked a descriptor, as it may if the program opens
/// many of its own. A name lookup does not say so, and therefore a few files are opened to find out.
pub(crate) fn explains(cause: &str) -> bool {
    let is_named = |&code| cause.contains(&io::Error::from_raw_os_error(code).to_string());
    let probes = || [(); 3].map(|()| File::open("/dev/null"));
    cfg!(unix)
        && (SHORTAGE_CODES.iter().any(is_named)
            || probes().iter().any(|probe| probe.as_ref().is_err_and(Descriptor::is_shortage)))
}

/// What follows "was rejected: " in a step's message.
pub(crate) fn shortage() -> String {
    format!(
        "the process has no file descriptor to spare, of the {} that `ulimit -n` allows",
        Descriptor::limit()
    )
}
