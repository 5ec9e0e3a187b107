//! What a run has recorded about each node, and the queries that drivers, views and reports share.

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;
use std::thread::Thread;
use std::time::Duration;

use tracing::Span;

use super::{BegunWait, LoopState, OperatorNotes, Plan, StepDef};
use crate::context::{Context, RunInfo, StepPath};
use crate::error::{ErrorKind, RunError, StepError};
use crate::moment::Moment;
use crate::policy::{AttemptSummary, Epoch, Progress};
use crate::report::AttemptReport;
use crate::schedule::{Node, NodeId, ROOT, Shape, ancestors, position};
use crate::status::{CacheUse, Outcome, Status};
use crate::value::AnyValue;

/// The data that the driver keeps for each node of the schedule.
#[derive(Default)]
pub(crate) struct NodeData {
    pub started: Moment,
    pub ended: Moment,
    /// When the node's time runs out.
    pub limit: Moment,
    pub detail: Option<Box<NodeDetail>>,
    /// The node's work has been called.
    pub began: bool,
    /// Set while a direct first attempt runs that the step's breaker has admitted.
    pub breaker_epoch: Option<Epoch>,
    pub value: Option<AnyValue>,
}

/// The data that a plain success does not need, boxed to keep nodes small.
#[derive(Default)]
pub(crate) struct NodeDetail {
    /// A nested flow's input, a fan-out's list, or the error that `on_failure` steps see.
    pub input: Option<AnyValue>,
    pub error: Option<StepError>,
    /// The thread on which the work began, if the run's first step began on another.
    pub thread: Option<Thread>,
    /// The work's error, if the fallback then failed with another.
    pub original_error: Option<StepError>,
    pub progress: Option<Arc<Progress>>,
    pub undo_progress: Option<Arc<Progress>>,
    /// An earlier process may have sent the work or the undo that is about to begin.
    pub follows_unknown_outcome: bool,
    /// The later time limit that a commit gets if it has been sent when the deadline passes.
    pub limit_once_sent: Option<Moment>,
    /// The node began past the point of no return.
    pub began_past_commit: bool,
    /// When the work failed, which is before any fallback ran.
    pub failed_at: Option<Moment>,
    /// The node failed, and the run went on with its fallback's value or with none.
    pub recovered: bool,
    /// The use of its cache that `progress` does not have: a stale value, or what a journal recorded.
    pub cache_use: Option<CacheUse>,
    /// The node's `tracing` span while it runs, and later its undo's.
    pub span: Option<Span>,
    pub undo_times: Option<Range<Moment>>,
    pub undo_error: Option<StepError>,
    /// The attempts that were replayed from a journal.
    pub earlier_attempts: Vec<AttemptReport>,
    pub earlier_undo_attempts: Vec<AttemptReport>,
    /// What a wait that has begun is for.
    pub wait: Option<Box<BegunWait>>,
    /// The value of the round before this one, in a loop that may have dropped that round.
    pub previous: Option<AnyValue>,
    pub loop_state: Option<Box<LoopState>>,
    /// The group of this flow's `on_failure` steps, if they ran.
    pub handlers: Option<NodeId>,
    pub notes: Option<Box<OperatorNotes>>,
}

impl NodeDetail {
    /// The error of the work itself, even if the fallback then failed with another.
    pub fn error_of_work(&self) -> Option<&StepError> {
        self.original_error.as_ref().or(self.error.as_ref())
    }
}

impl NodeData {
    pub fn input(&self) -> &Option<AnyValue> {
        self.detail.as_ref().map_or(&None, |detail| &detail.input)
    }

    pub fn detail_mut(&mut self) -> &mut NodeDetail {
        self.detail.get_or_insert_default()
    }
}

/// A read-only view of a run's nodes, during the run or after it.
#[derive(Clone, Copy)]
pub(crate) struct Record<'a> {
    pub run: &'a Arc<RunInfo>,
    pub plan: &'a Plan,
    pub nodes: &'a [Node<NodeData>],
    /// The run's input, or `()` once the run has ended.
    pub input: &'a (dyn Any + Send + Sync),
}

impl<'a> Record<'a> {
    pub fn shape(self, id: NodeId) -> &'a Shape {
        &self.plan.specs[self.nodes[id].spec()].shape
    }

    pub fn def(self, id: NodeId) -> &'a StepDef {
        &self.plan.steps[self.nodes[id].spec()].def
    }

    pub fn label(self, id: NodeId) -> &'a str {
        &self.plan.steps[self.nodes[id].spec()].label
    }

    pub fn progress(self, id: NodeId) -> Option<&'a Progress> {
        self.nodes[id].data.detail.as_ref()?.progress.as_deref()
    }

    pub fn cache_use(self, id: NodeId) -> Option<CacheUse> {
        let detail = self.nodes[id].data.detail.as_ref().filter(|_| self.def(id).cache.is_some())?;
        detail.cache_use.or_else(|| detail.progress.as_ref()?.cache_use())
    }

    pub fn is_recovered(self, id: NodeId) -> bool {
        self.nodes[id].data.detail.as_ref().is_some_and(|detail| detail.recovered)
    }

    /// How many times the node's work began, and on which thread.
    pub fn attempts(
        self,
        id: NodeId,
        summary: Option<&'a AttemptSummary>,
        first_thread: Option<&'a Thread>,
    ) -> (u32, Option<&'a Thread>) {
        let data = &self.nodes[id].data;
        let attempts = summary.map_or(u32::from(data.began), |summary| summary.attempts);
        let own = data.detail.as_ref().and_then(|detail| detail.thread.as_ref());
        let thread = summary.and_then(|summary| summary.thread.as_ref()).or(own).or(first_thread);
        (attempts, thread.filter(|_| attempts > 0))
    }

    /// The node's position among its siblings. For a fan-out's item, that is its index, and for a round its number.
    pub fn position(self, id: NodeId) -> usize {
        position(self.nodes, id)
    }

    /// The node's path within this run, with item numbers.
    pub fn path(self, id: NodeId) -> String {
        let step = &self.plan.steps[self.nodes[id].spec()];
        if step.has_numbered_path { self.path_from(ROOT, id) } else { step.label.clone() }
    }

    fn path_from(self, top: NodeId, id: NodeId) -> String {
        if id == top {
            return String::new();
        }
        let parent = self.nodes[id].parent();
        let mut path = self.path_from(top, parent);
        let is_numbered = matches!(self.shape(parent), Shape::FanOut { .. } | Shape::Loop { .. });
        let name = if is_numbered { &self.position(id).to_string() } else { &self.def(id).name };
        if !path.is_empty() && !name.is_empty() {
            path.push('/');
        }
        path + name
    }

    #[inline(always)]
    pub fn context(self, id: NodeId) -> Context {
        let spec = self.nodes[id].spec();
        let has_own_path = self.plan.steps[spec].has_numbered_path || self.run.embedding.is_some();
        let path = has_own_path.then(|| StepPath::new(self.full_path(id)));
        Context { path, ..Context::new(self.run, spec, self.nodes[id].data.limit) }
    }

    /// The node's path from the outermost run, which differs from [`path`](Self::path) in an embedded run.
    #[inline(never)]
    pub fn full_path(self, id: NodeId) -> String {
        let path = self.path(id);
        match &self.run.embedding {
            Some(embedding) => embedding.path(&path),
            None => path,
        }
    }

    /// When the node ended. The driver records no time for a container that fails or is cancelled, so this takes its
    /// last child's.
    pub fn ended(self, id: NodeId) -> Moment {
        let NodeData { started, ended, .. } = self.nodes[id].data;
        self.nodes[id].children().map(|child| self.ended(child)).fold(started.max(ended), Moment::max)
    }

    /// The node in which this node's failure or degradation arose, and its error.
    pub fn root_cause(self, id: NodeId) -> Option<(NodeId, &'a StepError)> {
        if let Some(error) = self.nodes[id].data.detail.as_ref().and_then(|detail| detail.error.as_ref()) {
            return Some((id, error));
        }
        let node = &self.nodes[id];
        let child = match node.cause() {
            Some(child) => child,
            None if node.outcome == Outcome::Degraded => {
                self.all_children(id).find(|&child| self.nodes[child].outcome == Outcome::Degraded)?
            }
            None => return None,
        };
        let (origin, error) = self.root_cause(child)?;
        // To its author, a wait with reminders is one step.
        Some((if self.def(id).has_reminders { id } else { origin }, error))
    }

    /// Builds the error of a flow that has no result. Step paths in it are relative to `flow`.
    pub fn error(self, flow: NodeId, status: Status) -> RunError {
        let failed_undo = if flow == ROOT { self.failed_undo() } else { None };
        let root_cause = match (self.nodes[flow].outcome, failed_undo) {
            (Outcome::Cancelled, _) if self.nodes[flow].cause().is_none() => None,
            // The run went on, so the failure that matters is the one that called for the undo.
            (Outcome::Degraded, Some((undone, _))) if flow == ROOT => {
                self.ancestors(undone).find_map(|id| self.root_cause(id))
            }
            _ => self.root_cause(flow),
        };
        let step = root_cause.filter(|&(id, _)| id != flow).map(|(id, _)| self.path_from(flow, id));
        let cause = root_cause.map_or_else(cancelled, |(_, error)| error.clone());
        RunError::new(status, step, cause, failed_undo.map(|(id, error)| (self.path(id), error.clone())))
    }

    fn failed_undo(self) -> Option<(NodeId, &'a StepError)> {
        self.nodes
            .iter()
            .enumerate()
            .find_map(|(id, node)| Some((id, node.data.detail.as_ref()?.undo_error.as_ref()?)))
    }

    pub fn ancestors(self, id: NodeId) -> impl Iterator<Item = NodeId> {
        ancestors(self.nodes, id)
    }

    /// The message for a timeout of node `id`, which names the step or deadline whose limit passed. `limited` is the
    /// innermost node whose limit applied.
    pub fn timeout_message(self, id: NodeId, limited: NodeId) -> String {
        let limit = self.nodes[limited].data.limit;
        // Children inherit a limit, so its owner is the outermost node that has the same one.
        let owner = self
            .ancestors(limited)
            .take_while(|&id| self.nodes[id].data.limit == limit)
            .last()
            .unwrap_or(limited);
        let def = self.def(owner);
        let passes_at = |own: Duration| self.nodes[owner].data.started.after(Some(own));
        if let Some(expires) = def.expires().filter(|_| self.expires_at(owner) == limit) {
            return self.expiry_message(owner, expires);
        }
        // A deadline may have begun afresh, and the caller may have given one that is earlier than the flow's own.
        let timeout = def.timeout.filter(|&timeout| passes_at(timeout) == limit);
        let own = timeout.or(def.time_limit().filter(|&own| passes_at(own) <= limit));
        // An owner with no limit of its own has the default one, or a deadline that a wait elsewhere has since renewed.
        let given = match limit.since(self.nodes[owner].data.started) {
            long if owner != ROOT && long.as_secs() >= 10 => Duration::from_secs(long.as_secs()),
            given => Duration::from_millis(given.as_millis().try_into().unwrap_or(u64::MAX)),
        };
        let time = humantime::format_duration(own.unwrap_or(given));
        match owner {
            ROOT => format!("the run's deadline of {time} passed"),
            _ if owner == id => format!("timed out after {time}"),
            _ => format!("`{}` timed out after {time}", self.path(owner)),
        }
    }

    pub fn expiry_message(self, flow: NodeId, expires: Duration) -> String {
        let time = humantime::format_duration(expires);
        match flow {
            ROOT => format!("the run expired after {time}"),
            _ => format!("`{}` expired after {time}", self.path(flow)),
        }
    }
}

fn cancelled() -> StepError {
    StepError::of_kind(ErrorKind::Cancelled, "the run was cancelled")
}
