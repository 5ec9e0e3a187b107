//! A [`Store`](stepweave_durable::Store) on [Temporal](https://temporal.io). Any number of identical processes
//! share its runs, and any of them answers for any run.
//!
//! ```no_run
//! use stepweave::Flow;
//! use stepweave_durable::Submit;
//! use stepweave_temporal::Temporal;
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let (mut flow, name) = Flow::builder::<String>("greet");
//! let greeting = flow.step("write", name, async |_cx, name| Ok(format!("Hello, {name}")));
//! let flow = flow.build(greeting)?;
//!
//! let mut store = Temporal::at("temporal://localhost:7233/default").store();
//! let greetings = store.register(&flow)?;
//! let store = store.open().await?;
//!
//! let id = store.submit(&greetings, &"Ann".to_owned(), Submit::new().key("visit-42")).await?;
//! assert_eq!(store.wait(id).await?.output::<String>()?, "Hello, Ann");
//! # Ok(())
//! # }
//! ```

// The layers, from the bottom up. Each imports only from itself and from those before it.

// Settings, encryption, and the formats of what is written to Temporal.
mod address;
mod format;
mod seal;

// Calls to Temporal, and the workflow that every run is.
mod client;
mod workflow;

// This process's share of the work.
mod worker;

// The store's backend, which joins the client and the worker.
mod backend;
#[cfg(test)]
mod saved;

use std::fmt;

use stepweave_durable::StoreBuilder;
use stepweave_durable::unstable::backend::builder_with_backend;

use crate::backend::TemporalBackend;

/// Where a store on Temporal is, and what its data is encrypted with.
#[derive(Clone)]
#[must_use]
pub struct Temporal {
    address: String,
    keys: Option<String>,
}

impl Temporal {
    /// The address is `temporal://HOST:PORT/NAMESPACE`. Processes share runs if they have the same task queue,
    /// which is `stepweave` unless the address ends in `?task_queue=NAME`.
    ///
    /// TLS and API keys come from Temporal's usual variables and configuration file.
    pub fn at(address: impl Into<String>) -> Self {
        let keys = std::env::var_os(seal::KEY_VARIABLE).map(|keys| keys.to_string_lossy().into_owned());
        Self { address: address.into(), keys }
    }

    /// Encrypts runs' inputs, headers, values and outputs, in place of what `STEPWEAVE_STORE_KEY` says. A key is a
    /// random text of at least 32 characters. Of several, with commas between, the first encrypts and all decrypt.
    pub fn encryption_key(mut self, key: impl Into<String>) -> Self {
        self.keys = Some(key.into());
        self
    }

    /// Begins the store. Opening it fails if a setting is wrong or the namespace does not exist. If Temporal cannot
    /// be reached, it opens all the same, and is [unhealthy](stepweave_durable::Store::health) until it can.
    pub fn store(self) -> StoreBuilder {
        let Self { address, keys } = self;
        builder_with_backend(Box::new(move |setup| Box::pin(TemporalBackend::open(address, keys, setup))))
    }
}

/// Leaves out the key, and the address, in which somebody may have put a password.
impl fmt::Debug for Temporal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Temporal").finish_non_exhaustive()
    }
}

/// Compiles the manual's example as a doctest.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/reference/rust/temporal.md")]
struct Manual;
