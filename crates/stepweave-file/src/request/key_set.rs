//! An issuer's public keys, fetched from its JWKS and cached.
//!
//! Anyone can send a token that names an unknown key, so fetches are spaced out, and all who need one share it. A
//! fetch runs on a task of its own, so that a caller who leaves does not end it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use serde::Deserialize;
use tokio::time::Instant;
use url::Url;

use super::key::{DropReason, DroppedKey, Key};
use crate::connector::TransportError;
use crate::protocols::Client;

/// Keys of this age are still used while new ones are fetched, so that a withdrawn key soon stops working.
const REFRESH_AFTER: Duration = Duration::from_mins(5);
/// Keys outlast an outage of their issuer for this long.
const USABLE_FOR: Duration = Duration::from_hours(24);
/// The least time between two fetches that unknown keys cause.
const UNKNOWN_KEY_INTERVAL: Duration = Duration::from_secs(5);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);
const FETCH_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_SIZE: usize = 1 << 20;
const MAX_LOGGED_KEYS: usize = 20;

type Fetched = Result<Vec<Result<Key, DroppedKey>>, FetchError>;

/// The key sets of one loader's files, by URL.
#[derive(Clone, Default)]
pub(super) struct KeySets(pub HashMap<Url, Arc<KeySet>>);

pub(super) struct KeySet {
    fetch: Box<dyn Fn() -> BoxFuture<'static, Fetched> + Send + Sync>,
    /// Logs name only the origin, since the rest of the URL may be secret.
    origin: String,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    keys: Option<(Arc<[Key]>, Instant)>,
    /// The keys that the last fetch left out, which have been logged.
    dropped: Vec<DroppedKey>,
    fetching: Option<Shared<BoxFuture<'static, ()>>>,
    /// When the last fetch ended, if it failed.
    failed_at: Option<Instant>,
    fetched_for_unknown_key_at: Option<Instant>,
}

#[derive(Debug, thiserror::Error)]
enum FetchError {
    #[error("it timed out")]
    Timeout,
    #[error("it {0}")]
    Transport(#[from] TransportError),
    #[error("it answered {0}")]
    Status(u16),
    #[error("its answer is not a JSON object with `keys`")]
    NotAKeySet,
}

impl KeySet {
    pub fn new(client: Client, url: Url) -> Self {
        let origin = url.origin().ascii_serialization();
        let fetch = move || fetch_keys(client.clone(), url.clone()).boxed();
        Self { fetch: Box::new(fetch), origin, state: Mutex::default() }
    }

    /// The keys in the cache, if they are still of use. This begins a refresh if they are old.
    pub fn cached(self: &Arc<Self>) -> Option<Arc<[Key]>> {
        let mut state = self.lock();
        let (keys, fetched_at) = state.keys.clone().filter(|(_, at)| at.elapsed() < USABLE_FOR)?;
        if fetched_at.elapsed() >= REFRESH_AFTER {
            self.begin_fetch(&mut state);
        }
        Some(keys)
    }

    /// The keys for a token that no cached key has verified, after a fetch if one is allowed. Gives `None` if the
    /// issuer cannot be asked, so that it is not known whether the token is good.
    pub async fn refreshed(self: &Arc<Self>) -> Option<Arc<[Key]>> {
        let fetching = {
            let mut state = self.lock();
            let has_keys = state.keys.as_ref().is_some_and(|(_, at)| at.elapsed() < USABLE_FOR);
            if !has_keys {
                self.begin_fetch(&mut state);
            } else if state.fetched_for_unknown_key_at.is_none_or(|at| at.elapsed() >= UNKNOWN_KEY_INTERVAL) {
                state.fetched_for_unknown_key_at = Some(Instant::now());
                self.begin_fetch(&mut state);
            }
            state.fetching.clone()
        };
        if let Some(fetching) = fetching {
            fetching.await;
        }
        let state = self.lock();
        let (keys, _) = state.keys.as_ref().filter(|_| state.failed_at.is_none())?;
        Some(Arc::clone(keys))
    }

    fn begin_fetch(self: &Arc<Self>, state: &mut State) {
        if state.fetching.is_some() || state.failed_at.is_some_and(|at| at.elapsed() < PAUSE_AFTER_FAILURE) {
            return;
        }
        let key_set = Arc::clone(self);
        let fetch = async move {
            let fetched = tokio::time::timeout(FETCH_TIMEOUT, (key_set.fetch)()).await;
            key_set.fetch_ended(fetched.unwrap_or(Err(FetchError::Timeout)));
        };
        let fetch = fetch.boxed().shared();
        state.fetching = Some(fetch.clone());
        tokio::spawn(fetch);
    }

    fn fetch_ended(&self, fetched: Fetched) {
        let mut state = self.lock();
        state.fetching = None;
        match fetched {
            Ok(published) => {
                let (mut keys, mut dropped) = (Vec::new(), Vec::new());
                for key in published {
                    match key {
                        Ok(key) => keys.push(key),
                        Err(key) => dropped.push(key),
                    }
                }
                if dropped != state.dropped {
                    self.log_dropped(&dropped);
                    state.dropped = dropped;
                }
                state.keys = Some((keys.into(), Instant::now()));
                state.failed_at = None;
            }
            Err(error) => {
                // One warning for each outage.
                if state.failed_at.replace(Instant::now()).is_none() {
                    let (origin, error) = (&self.origin, error.to_string());
                    tracing::warn!(target: "stepweave::server", origin, error, "the keys at `jwks_url` cannot be fetched");
                }
            }
        }
    }

    fn log_dropped(&self, dropped: &[DroppedKey]) {
        for DroppedKey { id: kid, reason } in dropped.iter().take(MAX_LOGGED_KEYS) {
            let origin = &self.origin;
            // Many issuers publish their keys for encryption in the same set.
            if *reason == DropReason::OtherUse {
                tracing::info!(target: "stepweave::server", origin, kid, %reason, "a key at `jwks_url` is not used");
            } else {
                tracing::warn!(target: "stepweave::server", origin, kid, %reason, "a key at `jwks_url` is not used");
            }
        }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

async fn fetch_keys(client: Client, url: Url) -> Fetched {
    /// Each key is read apart, so that one of an unknown kind does not spoil the rest.
    #[derive(Deserialize)]
    struct Published {
        keys: Vec<serde_json::Value>,
    }

    let reply = client.get(&url, MAX_SIZE).await?;
    if reply.head.status != 200 {
        return Err(FetchError::Status(reply.head.status));
    }
    let published: Published = serde_json::from_slice(&reply.body?).map_err(|_| FetchError::NotAKeySet)?;
    Ok(published.keys.into_iter().map(Key::from_json).collect())
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

    use futures_util::future::join_all;
    use tokio::time::sleep;

    use super::*;

    #[derive(Default)]
    struct Issuer {
        fetches: AtomicUsize,
        is_down: AtomicBool,
    }

    fn key_set() -> (Arc<KeySet>, Arc<Issuer>) {
        let issuer = Arc::new(Issuer::default());
        let asked = Arc::clone(&issuer);
        let fetch = move || {
            asked.fetches.fetch_add(1, Ordering::Relaxed);
            let answer = if asked.is_down.load(Ordering::Relaxed) {
                Err(FetchError::Status(503))
            } else {
                Ok(Vec::new())
            };
            sleep(Duration::from_millis(10)).map(|()| answer).boxed()
        };
        (Arc::new(KeySet { fetch: Box::new(fetch), origin: String::new(), state: Mutex::default() }), issuer)
    }

    #[tokio::test(start_paused = true)]
    async fn a_stream_of_unknown_keys_causes_one_fetch_in_five_seconds() {
        let (keys, issuer) = key_set();
        assert!(join_all((0..100).map(|_| keys.refreshed())).await.iter().all(Option::is_some));
        assert_eq!(issuer.fetches.load(Ordering::Relaxed), 1);
        for _ in 0..120 {
            assert!(keys.refreshed().await.is_some());
            sleep(Duration::from_millis(100)).await;
        }
        assert_eq!(issuer.fetches.load(Ordering::Relaxed), 1 + 3);
    }

    #[tokio::test(start_paused = true)]
    async fn old_keys_are_refreshed_in_the_background_and_outlast_an_outage_for_a_day() {
        let (keys, issuer) = key_set();
        keys.refreshed().await.unwrap();
        sleep(Duration::from_mins(4)).await;
        assert!(keys.cached().is_some() && keys.lock().fetching.is_none());

        issuer.is_down.store(true, Ordering::Relaxed);
        sleep(Duration::from_mins(2)).await;
        assert!(keys.cached().is_some() && keys.lock().fetching.is_some());
        assert!(keys.refreshed().await.is_none());
        assert!(keys.cached().is_some() && keys.lock().fetching.is_none());
        sleep(Duration::from_hours(24)).await;
        assert!(keys.cached().is_none() && keys.refreshed().await.is_none());

        issuer.is_down.store(false, Ordering::Relaxed);
        sleep(PAUSE_AFTER_FAILURE).await;
        assert!(keys.refreshed().await.is_some());
        assert_eq!(issuer.fetches.load(Ordering::Relaxed), 4);
    }
}
