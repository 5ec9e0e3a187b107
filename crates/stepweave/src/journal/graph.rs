//! A flow's shape without its code, which is all that decides what the flow's journal means.

use std::fmt::Write;

use serde::{Deserialize, Serialize};

use super::machine::Declarations;
use crate::flow::Flow;
use crate::plan::{Body, FIRST_VERSION, Plan};
use crate::schedule::{Effect, Shape, Spec, SpecId, link_dependents};
use crate::value::Data;

/// All that a [`Coordinator`](super::Coordinator) knows of a flow. This is a stored format.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(from = "Vec<Vertex>", into = "Vec<Vertex>")]
pub struct Graph {
    vertices: Vec<Vertex>,
    pub(super) specs: Vec<Spec>,
}

/// One step as it was declared. This is a stored format.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct Vertex {
    /// The step's path without item numbers.
    label: String,
    shape: Shape,
    effect: Effect,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    needs: Vec<usize>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    optional: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    fallback: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    fallback_commits: bool,
}

impl Graph {
    /// Copies the shape of `flow`.
    pub fn of<I: Data, O: Data>(flow: &Flow<I, O>) -> Self {
        let steps = flow.plan().specs.iter().zip(&flow.plan().steps);
        Self::from(Vec::from_iter(steps.map(|(spec, step)| Vertex {
            label: step.label.clone(),
            shape: spec.shape.clone(),
            effect: spec.effect,
            needs: spec.needs.clone(),
            optional: step.def.optional,
            fallback: step.def.has_fallback(),
            fallback_commits: spec.fallback_commits,
        })))
    }

    /// How many actions it takes to do a step and undo it, if the fan-outs inside it are empty and its loops have one round.
    pub(super) fn least_actions(&self, id: SpecId) -> usize {
        let spec = &self.specs[id];
        match &spec.shape {
            Shape::Leaf => 1 + usize::from(spec.effect == Effect::Undoable),
            Shape::Flow { steps, .. } | Shape::Handlers { steps } => {
                2 + steps.clone().map(|step| self.least_actions(step)).sum::<usize>()
            }
            Shape::FanOut { .. } => 2,
            &Shape::Loop { round, .. } => 3 + self.least_actions(round),
        }
    }
}

impl From<Vec<Vertex>> for Graph {
    fn from(vertices: Vec<Vertex>) -> Self {
        let mut specs = Vec::from_iter(vertices.iter().map(|vertex| Spec {
            shape: vertex.shape.clone(),
            needs: vertex.needs.clone(),
            dependents: Vec::new(),
            can_degrade: vertex.optional || vertex.fallback,
            effect: vertex.effect,
            fallback_commits: vertex.fallback_commits,
        }));
        for vertex in &vertices {
            if let Shape::Flow { steps, .. } | Shape::Handlers { steps } = &vertex.shape {
                link_dependents(&mut specs[steps.clone()]);
            }
        }
        Self { vertices, specs }
    }
}

impl From<Graph> for Vec<Vertex> {
    fn from(graph: Graph) -> Self {
        graph.vertices
    }
}

impl Declarations for Graph {
    fn label(&self, spec: SpecId) -> &str {
        &self.vertices[spec].label
    }

    fn is_optional(&self, spec: SpecId) -> bool {
        self.vertices[spec].optional
    }
}

impl Declarations for Plan {
    fn label(&self, spec: SpecId) -> &str {
        &self.steps[spec].label
    }

    fn is_optional(&self, spec: SpecId) -> bool {
        self.steps[spec].def.optional
    }
}

/// A flow's shape as text, a line for each step. Stored runs are matched to flows by this text, so a flow must give
/// the same in every release.
pub fn graph_outline<I: Data, O: Data>(flow: &Flow<I, O>) -> String {
    let plan = flow.plan();
    let mut outline = String::new();
    for (spec, step) in plan.specs.iter().zip(&plan.steps) {
        let shape = match spec.shape {
            Shape::Leaf => "step".to_owned(),
            Shape::Flow { .. } => "flow".to_owned(),
            Shape::Handlers { .. } => "on_failure".to_owned(),
            Shape::FanOut { concurrency, max_failures: usize::MAX, .. } => format!("each({concurrency})"),
            Shape::FanOut { concurrency, max_failures, .. } => format!("each({concurrency},{max_failures})"),
            Shape::Loop { keeps_last: false, .. } => "loop".to_owned(),
            Shape::Loop { keeps_last: true, .. } => "loop(last)".to_owned(),
        };
        let marks = [
            (step.def.condition.is_some(), " when"),
            (step.def.optional, " optional"),
            (step.def.has_fallback(), " fallback"),
            (spec.effect == Effect::Undoable, " undo"),
            (spec.effect == Effect::Commit, " commit"),
            (spec.effect == Effect::Return, " return"),
        ];
        let marks: String = marks.into_iter().filter(|&(is_set, _)| is_set).map(|(_, mark)| mark).collect();
        let needs: String = spec.needs.iter().map(|position| format!(" after:{position}")).collect();
        let version = match &step.def.body {
            Body::Flow { flow_def, .. } if flow_def.version != FIRST_VERSION => {
                format!(" version:{}", flow_def.version)
            }
            _ => String::new(),
        };
        writeln!(outline, "{shape} `{}`{needs}{marks}{version}", step.label)
            .expect("a string takes any text");
    }
    outline
}
