//! The page's graphs, which show which step waited for which.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use maud::{Markup, html};
use stepweave::{Outcome, UndoStatus};

use super::layout::{BOX_HEIGHT, BOX_WIDTH, Edge, Layout, transitive_reduction};
use super::svg::{MAX_BOXES, NAME_COLUMNS, arrow, box_transform, canvas};
use super::{key_of, untrusted};
use crate::color::StatusColor;
use crate::limits::{Selection, select};
use crate::rows::Row;
use crate::step_path::without_numbers;
use crate::text::{clipped, counted, format_duration, outcome_label};
use crate::tree::{Node, Tree};

const MAX_NESTED_GRAPHS: usize = 6;

/// Draws the flow's own graph, and one for each nested flow that has a row in the waterfall.
pub fn graphs(tree: &Tree<'_>, rows: &[Row]) -> Markup {
    let roots = Vec::from_iter(tree.roots.iter().copied().filter(|&id| !tree.nodes[id].step.on_failure));
    let mut nested = Vec::from_iter(rows.iter().filter_map(|row| Some(&tree.nodes[row.step?])));
    nested.retain(|node| node.children.len() > 1 && !tree.are_numbered(&node.children));
    // The items of a fan-out all have the same graph, so only the worst of them is drawn.
    nested.sort_by_key(|node| Reverse((node.severity, node.is_critical)));
    let mut drawn = HashSet::new();
    nested.retain(|node| drawn.insert(without_numbers(&node.step.name)));
    html! {
        section #graph {
            div.heading {
                h2 { "Graph" }
                p.legend {
                    @if !tree.report.critical_path.is_empty() { span { i.line.critical {} "critical path" } }
                    span { i.line {} "waited for" }
                }
            }
            div.panel.graphs {
                (graph(tree, &roots))
                @for node in nested.iter().take(MAX_NESTED_GRAPHS) {
                    h3 { "Inside " code { (untrusted(&node.step.name)) } }
                    (graph(tree, &node.children))
                }
            }
        }
    }
}

fn graph(tree: &Tree<'_>, siblings: &[usize]) -> Markup {
    let Selection { shown, hidden } = select(tree, siblings, MAX_BOXES);
    let nodes = Vec::from_iter(shown.iter().map(|&id| &tree.nodes[id]));
    let mut index_of = HashMap::new();
    let mut needs = Vec::new();
    for (index, node) in nodes.iter().enumerate() {
        needs.push(Vec::from_iter(node.step.needs.iter().filter_map(|need| index_of.get(need).copied())));
        index_of.insert(&node.step.name, index);
    }
    let needs = transitive_reduction(&needs);
    let critical = critical_edges(&nodes, &needs);
    let is_critical = |edge: &Edge| critical.contains(&(edge.from, edge.to));
    let mut layout = Layout::new(&needs);
    // Critical edges are drawn last, so that they lie on top.
    layout.edges.sort_by_key(is_critical);
    let drawing = html! {
        @for edge in &layout.edges { (arrow(&layout, edge, is_critical(edge))) }
        @for ((node, id), position) in nodes.iter().zip(&shown).zip(&layout.boxes) {
            @let color = match StatusColor::of_undo(node.undo, tree.report.status) {
                color @ (StatusColor::Bad | StatusColor::Active) => color,
                _ => StatusColor::of_step(node.step.outcome),
            };
            a href={ "#step-" (id) } data-key=(key_of(&node.step.name)) {
                g.node.(color.class()).critical[node.is_critical] transform=(box_transform(position)) { (step_box(tree, node)) }
            }
        }
    };
    html! {
        (canvas(&layout, drawing))
        @if !hidden.is_empty() { p.remark { "Not drawn: " (counted(hidden.len(), "more step")) ", with their arrows." } }
    }
}

fn step_box(tree: &Tree<'_>, node: &Node<'_>) -> Markup {
    let step = node.step;
    let color = StatusColor::of_step(step.outcome);
    let count = node.children.len() + step.children_omitted as usize + step.rounds_dropped as usize;
    let count = if tree.are_numbered(&node.children) { format!(" ×{count}") } else { String::new() };
    let (detail_class, detail) = match node.undo {
        Some(UndoStatus::Done) => ("undo", "undone".into()),
        Some(UndoStatus::Running) => ("active", "undoing".into()),
        Some(status) => {
            (StatusColor::of_undo(node.undo, tree.report.status).class(), format!("undo {status}"))
        }
        None if node.interval().is_some() => ("plain", format_duration(step.elapsed)),
        None => ("plain", String::new()),
    };
    html! {
        title { (untrusted(&step.name)) @if let Some(error) = &step.error { ": " (untrusted(&error.message)) } }
        rect width=(BOX_WIDTH) height=(BOX_HEIGHT) rx="7" {}
        text.label x="10" y="20" { (clipped(&untrusted(node.label), NAME_COLUMNS.saturating_sub(count.len()))) tspan.plain { (count) } }
        @if node.is_critical { text.mark x=(BOX_WIDTH - 7.0) y="15" { "◆" } }
        text.(color.class()) x="10" y="37" {
            (color.symbol()) " " (outcome_label(step.outcome)) " " tspan.(detail_class) { (detail) }
        }
    }
}

/// The edges of the critical path, as `(from, to)`. The report's critical path leaves out skipped steps, but the
/// arrows must pass through them.
fn critical_edges(nodes: &[&Node<'_>], needs: &[Vec<usize>]) -> HashSet<(usize, usize)> {
    let mut may_be_on_path = Vec::new();
    for (node, needs) in nodes.iter().zip(needs) {
        let follows_path = needs.iter().any(|&need| may_be_on_path[need]);
        may_be_on_path.push(node.is_critical || (node.step.outcome == Outcome::Skipped && follows_path));
    }
    let end = |id: &usize| nodes[*id].step.started.map(|started| started + nodes[*id].step.elapsed);
    let previous = |id: usize| needs[id].iter().copied().filter(|&need| may_be_on_path[need]).max_by_key(end);
    let mut edges = HashSet::new();
    let Some(mut to) = nodes.iter().rposition(|node| node.is_critical) else { return edges };
    while let Some(from) = previous(to) {
        edges.insert((from, to));
        to = from;
    }
    edges
}
