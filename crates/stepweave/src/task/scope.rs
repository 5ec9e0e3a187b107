//! What a task's stages inherit from it: its name, span, runtime and context.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use crate::ambient::Ambient;
use crate::context::{Chain, Context, Enclosing, Inherited, stage_of};

/// What `Context::step` says in a chain that was given no name.
const UNNAMED: &str = "task";

pub(super) struct Scope {
    pub ambient: Ambient,
    /// The name of this task, or of the named task that it is a stage of. An error that arises here gets this name.
    pub name: Option<Arc<str>>,
    chain: ChainRef,
    /// How many stages with a context lie between the chain's first task and the end of this one.
    depth: u32,
}

enum ChainRef {
    Known(Arc<Chain>),
    /// A chain that inherits nothing is made on first use, because many tasks have no stages.
    Lazy(OnceLock<Arc<Chain>>),
}

impl Scope {
    #[inline]
    pub fn new() -> Self {
        let chain = match Inherited::current() {
            Inherited { parent: None, trace: None } => ChainRef::Lazy(OnceLock::new()),
            inherited => ChainRef::Known(Arc::new(Chain { inherited, ..Chain::default() })),
        };
        Self { ambient: Ambient::current(), name: None, chain, depth: 0 }
    }

    pub fn named(name: &str, cx: Context, inherited: Inherited) -> Self {
        let chain = Arc::new(Chain { cx: cx.into(), stages: AtomicU64::new(0), inherited });
        Self { ambient: Ambient::current(), name: Some(name.into()), chain: ChainRef::Known(chain), depth: 0 }
    }

    /// The scope of a new stage. A task can be shared between requests, so the stage belongs to the span in which it is
    /// attached, if there is one.
    #[inline]
    pub fn stage(&self) -> Self {
        self.with_ambient(Ambient::current().or(&self.ambient))
    }

    /// The scope of a join or a race, which follows several tasks and takes the name of none.
    pub fn join(&self) -> Self {
        Self { name: None, ..self.stage() }
    }

    /// The scope and context of a new stage that takes a context. The stage's idempotency key comes from its number.
    ///
    /// Under a parent attempt, the number is the stage's depth along its own branch, which is the same in every attempt
    /// whichever branch is attached first. Any other chain has new keys each time, and numbers its stages in the order
    /// that they are attached.
    pub fn stage_with_context(&self) -> (Self, Context) {
        let chain = self.chain();
        let depth = self.depth.saturating_add(1);
        let number = match chain.inherited.parent {
            Some(_) => u64::from(depth),
            None => chain.stages.fetch_add(1, Ordering::Relaxed) + 1,
        };
        (Self { depth, ..self.stage() }, stage_of(self.context(), number))
    }

    pub fn context(&self) -> &Context {
        let Chain { cx, inherited, .. } = &**self.chain();
        cx.get_or_init(|| inherited.assign_key(inherited.standalone(UNNAMED), UNNAMED))
    }

    /// What encloses a stage's closure. This is never `None`, because the thread that runs the closure may be inside
    /// other work, which must be hidden.
    pub fn enclosing_a_closure(&self) -> Option<Enclosing> {
        Some(Enclosing::Stage(Arc::clone(self.chain())))
    }

    /// What encloses work that runs on a runtime or a thread pool.
    #[inline]
    pub fn enclosing_work(&self) -> Option<Enclosing> {
        let ChainRef::Known(chain) = &self.chain else { return None };
        chain.inherited.parent.clone().map(Enclosing::Child)
    }

    fn chain(&self) -> &Arc<Chain> {
        match &self.chain {
            ChainRef::Known(chain) => chain,
            ChainRef::Lazy(chain) => chain.get_or_init(Arc::default),
        }
    }

    #[inline]
    fn with_ambient(&self, ambient: Ambient) -> Self {
        Self {
            ambient,
            name: self.name.clone(),
            chain: ChainRef::Known(Arc::clone(self.chain())),
            depth: self.depth,
        }
    }
}

impl Clone for Scope {
    fn clone(&self) -> Self {
        self.with_ambient(self.ambient.clone())
    }
}
