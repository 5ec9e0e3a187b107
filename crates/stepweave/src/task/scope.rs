//! What a task hands down to its stages.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use crate::ambient::Ambient;
use crate::context::Context;

/// What `Context::step` says in a chain that was given no name.
const UNNAMED: &str = "task";

pub(super) struct Scope {
    pub ambient: Ambient,
    /// Made on first use, as many tasks have no stages.
    chain: OnceLock<Arc<Chain>>,
}

#[derive(Default)]
struct Chain {
    /// Made on first use, as many chains never ask.
    cx: OnceLock<Context>,
    stages: AtomicU64,
}

impl Scope {
    pub fn new() -> Self {
        Self { ambient: Ambient::current(), chain: OnceLock::new() }
    }

    pub fn of(cx: Context) -> Self {
        let chain = Arc::new(Chain { cx: cx.into(), ..Chain::default() });
        Self { ambient: Ambient::current(), chain: chain.into() }
    }

    /// A stage belongs to the span in which it is attached, if any, as a task can be shared between requests.
    pub fn stage(&self) -> Self {
        Self { ambient: Ambient::current().or(&self.ambient), chain: Arc::clone(self.chain()).into() }
    }

    pub fn context(&self) -> &Context {
        self.chain().cx.get_or_init(|| Context::standalone(UNNAMED))
    }

    /// Stages are numbered so that each has an idempotency key of its own.
    pub fn stage_context(&self) -> Context {
        self.context().child(&(self.chain().stages.fetch_add(1, Ordering::Relaxed) + 1).to_string())
    }

    fn chain(&self) -> &Arc<Chain> {
        self.chain.get_or_init(Arc::default)
    }
}

impl Clone for Scope {
    fn clone(&self) -> Self {
        Self { ambient: self.ambient.clone(), chain: Arc::clone(self.chain()).into() }
    }
}
