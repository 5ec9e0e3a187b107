//! One run as a tree: each step with its plan, what the report says of it, and the calls that it made.

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;

use stepweave::{ErrorKind, Outcome, Report, StepReport};

use crate::backend::{Call, Role, may_have_written, millis};
use crate::case::{Body, Caller, Case, FanOut, FlowPlan, StepPlan, Wait};
use crate::limits::Limit;
use crate::play::{Accepted, Played};

pub const NEVER: u64 = u64::MAX;

pub struct History<'a> {
    pub caller: Caller,
    pub report: &'a Report,
    pub output: Option<u64>,
    pub accepted: Accepted,
    pub calls: Vec<&'a Call>,
    /// The run itself is first, and each node is followed by those inside it.
    pub nodes: Vec<Node<'a>>,
    /// By container and time. Working them out afresh takes time that is exponential in the depth of nesting.
    pub known_limits: RefCell<HashMap<(usize, u64), Vec<Limit>>>,
    committed_at: OnceCell<Option<u64>>,
}

#[derive(Clone, Copy)]
pub enum Kind<'a> {
    Work(&'a StepPlan),
    Flow(&'a FlowPlan),
    FanOut(FanOut),
    Loop { round: &'a StepPlan, rounds: u32, every: u64 },
    Return,
    Wait(Wait),
}

pub struct Node<'a> {
    pub id: usize,
    pub path: String,
    pub kind: Kind<'a>,
    /// Its policies. The run has none, and a fan-out's are on its items.
    pub plan: Option<&'a StepPlan>,
    pub parent: Option<usize>,
    pub needs: Vec<usize>,
    pub report: Option<&'a StepReport>,
    pub outcome: Outcome,
    /// These count from the start of the case.
    pub started: u64,
    pub ended: u64,
    /// From its own timeout or deadline alone.
    pub own_limit: u64,
    /// From its own timeout alone, or the caller's deadline. No wait moves this.
    pub own_timeout: u64,
    pub pool: Option<usize>,
    calls: Vec<&'a Call>,
}

impl<'a> History<'a> {
    pub fn of(case: &'a Case, played: &'a Played, number: usize) -> Self {
        let (caller, run) = (case.callers[number], &played.runs[number]);
        let calls = played.calls.iter().filter(|call| call.caller == number).collect();
        let mut history = Self {
            caller,
            report: &run.report,
            output: run.output,
            accepted: run.accepted,
            calls,
            nodes: Vec::new(),
            known_limits: RefCell::default(),
            committed_at: OnceCell::new(),
        };
        let reports = run.report.steps.iter().map(|step| (&*step.name, step)).collect();
        history.add(&reports, String::new(), Kind::Flow(&case.flow), None, None, Vec::new());
        history
    }

    fn add(
        &mut self,
        reports: &HashMap<&str, &'a StepReport>,
        path: String,
        kind: Kind<'a>,
        step: Option<&'a StepPlan>,
        parent: Option<usize>,
        needs: Vec<usize>,
    ) -> usize {
        let (id, report, arrives) = (self.nodes.len(), reports.get(&*path).copied(), self.caller.arrives);
        let plan = step.filter(|_| !matches!(kind, Kind::FanOut(_)));
        let started = report.and_then(|report| report.started).map_or(arrives, |at| arrives + millis(at));
        let above = parent.map(|parent| &self.nodes[parent]);
        let timeout =
            if parent.is_none() { self.caller.deadline } else { plan.and_then(|plan| plan.timeout) };
        let own_timeout = timeout.map_or(NEVER, |timeout| started + timeout);
        self.nodes.push(Node {
            outcome: report.map_or(Outcome::NotStarted, |report| report.outcome),
            ended: started + millis(report.map_or(self.report.elapsed, |report| report.elapsed)),
            own_limit: own_timeout.min(kind.deadline_from(started)),
            own_timeout,
            pool: plan.and_then(|plan| plan.pool).or(above.and_then(|above| above.pool)),
            calls: self.calls.iter().filter(|call| call.path == path).copied().collect(),
            path: path.clone(),
            id,
            kind,
            plan,
            parent,
            needs,
            report,
            started,
        });
        match (kind, step) {
            (Kind::Flow(flow), _) => {
                let mut added = Vec::new();
                for step in &flow.steps {
                    let kind = step.fan_out.map_or(Kind::of(step), Kind::FanOut);
                    let needs = step.needs.iter().map(|&need| added[need]).collect();
                    added.push(self.add(
                        reports,
                        inside(&path, &step.name),
                        kind,
                        Some(step),
                        Some(id),
                        needs,
                    ));
                }
            }
            (Kind::FanOut(fan_out), Some(step)) => {
                for item in 0..fan_out.items {
                    self.add(
                        reports,
                        format!("{path}/{item}"),
                        Kind::of(step),
                        Some(step),
                        Some(id),
                        Vec::new(),
                    );
                }
            }
            (Kind::Loop { round, rounds, .. }, _) => {
                let mut before = None;
                for number in 0..rounds {
                    let path = format!("{path}/{number}");
                    let needs = Vec::from_iter(before);
                    before = Some(self.add(reports, path, Kind::of(round), Some(round), Some(id), needs));
                }
            }
            _ => {}
        }
        id
    }

    pub fn root(&self) -> &Node<'a> {
        &self.nodes[0]
    }

    /// The steps that do work of their own.
    pub fn workers(&self) -> impl Iterator<Item = (&Node<'a>, &'a StepPlan)> {
        self.nodes
            .iter()
            .filter_map(|node| if let Kind::Work(plan) = node.kind { Some((node, plan)) } else { None })
    }

    pub fn children(&self, node: &Node) -> impl Iterator<Item = &Node<'a>> + use<'_, 'a> {
        let id = node.id;
        self.nodes[id..].iter().filter(move |child| child.parent == Some(id))
    }

    /// It, its parent, and so on up to the run.
    pub fn lineage(&self, node: &Node) -> impl Iterator<Item = &Node<'a>> + use<'_, 'a> {
        std::iter::successors(Some(&self.nodes[node.id]), |node| Some(&self.nodes[node.parent?]))
    }

    pub fn is_within(&self, node: &Node, outer: &Node) -> bool {
        self.lineage(node).any(|above| above.id == outer.id)
    }

    pub fn comes_after(&self, later: &Node, earlier: &Node) -> bool {
        let mut needs = self.lineage(later).flat_map(|node| &node.needs).map(|&need| &self.nodes[need]);
        needs.any(|need| self.is_within(earlier, need) || self.comes_after(need, earlier))
    }

    /// Its own work succeeded, or it returned, or every step in it went well. A fallback does not count.
    pub fn went_through(&self, node: &Node) -> bool {
        match node.kind {
            Kind::Work(_) | Kind::Return | Kind::Wait(_) => node.outcome == Outcome::Succeeded,
            _ if node.id == 0
                && self.report.error.as_ref().is_some_and(|error| error.kind == ErrorKind::Cancelled) =>
            {
                false
            }
            _ if self.returned_by(node).is_some() => true,
            _ if node.outcome == Outcome::Skipped => false,
            _ => (node.id == 0 || node.went_well()) && self.children(node).all(Node::went_well),
        }
    }

    pub fn returned_by(&self, flow: &Node) -> Option<&Node<'a>> {
        self.children(flow)
            .find(|step| matches!(step.kind, Kind::Return) && step.outcome == Outcome::Succeeded)
    }

    /// When the first of the flows around it returned.
    pub fn returned_at(&self, node: &Node) -> u64 {
        let returns = self.lineage(node).skip(1).filter_map(|above| self.returned_by(above));
        returns.map(|step| step.ended).min().unwrap_or(NEVER)
    }

    /// When the first commit or commit's fallback that went through, or may have, ended. Until its last pause is over, it may be retried.
    pub fn committed_at(&self) -> Option<u64> {
        let commits = self.workers().filter(|(_, plan)| matches!(plan.body, Body::Commit));
        let ends = commits.filter_map(|(node, _)| {
            let by_fallback = may_have_written(&node.calls(Role::Fallback)).then_some(node.ended);
            node.took_effect().then(|| node.work_ended()).or(by_fallback)
        });
        *self.committed_at.get_or_init(|| ends.min())
    }

    pub fn has_commits(&self) -> bool {
        self.workers().any(|(_, plan)| matches!(plan.body, Body::Commit))
    }

    pub fn left_at(&self) -> u64 {
        self.caller.leaves.map_or(NEVER, |patience| self.caller.arrives + patience)
    }
}

impl<'a> Kind<'a> {
    fn of(step: &'a StepPlan) -> Self {
        match step.body {
            Body::Flow(ref flow) => Self::Flow(flow),
            Body::Loop { ref round, rounds, every } => Self::Loop { round, rounds, every },
            Body::Return => Self::Return,
            Body::Wait(wait) => Self::Wait(wait),
            Body::Read | Body::Write { .. } | Body::Commit => Self::Work(step),
        }
    }

    /// When its own deadline passes, if that begins at this time.
    pub fn deadline_from(self, start: u64) -> u64 {
        match self {
            Self::Flow(&FlowPlan { deadline: Some(deadline), .. }) => start + deadline,
            _ => NEVER,
        }
    }
}

impl<'a> Node<'a> {
    pub fn calls(&self, role: Role) -> Vec<&'a Call> {
        self.calls.iter().filter(|call| call.role == role).copied().collect()
    }

    pub fn work(&self) -> Vec<&'a Call> {
        self.calls(Role::Work)
    }

    /// When it ended, or went to its fallback.
    pub fn work_ended(&self) -> u64 {
        self.calls(Role::Fallback).first().map_or(self.ended, |call| call.began.at)
    }

    /// The kind of the error with which it failed by itself, before any fallback.
    pub fn own_error(&self) -> Option<ErrorKind> {
        let report = self.report?;
        report
            .original_error
            .as_ref()
            .or(report.error.as_ref())
            .filter(|error| error.step.is_none())
            .map(|error| error.kind)
    }

    pub fn took_effect(&self) -> bool {
        may_have_written(&self.work())
    }

    pub fn has_started(&self) -> bool {
        self.id == 0 || self.report.is_some_and(|report| report.started.is_some())
    }

    pub fn went_well(&self) -> bool {
        matches!(self.outcome, Outcome::Succeeded | Outcome::Degraded | Outcome::Skipped)
    }

    pub fn is_tolerant(&self) -> bool {
        self.plan.is_some_and(|plan| plan.is_optional || plan.has_fallback)
    }
}

pub fn inside(path: &str, name: &str) -> String {
    if path.is_empty() { name.to_owned() } else { format!("{path}/{name}") }
}
