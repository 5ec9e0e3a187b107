//! Decides what a waterfall shows, as plain rows, so that the terminal and the HTML page only have to draw them.

mod builder;
mod phases;

use self::builder::RowBuilder;
pub use self::phases::{Phase, phases_in};
use crate::color::StatusColor;
use crate::limits::RowLimits;
use crate::tree::{Interval, Tree};

/// The parts of a waterfall, in their order.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub enum Section {
    /// Each try of a run that an operator has retried, with what left it stuck.
    Tries,
    #[default]
    Steps,
    Undo,
    OnFailure,
}

/// One line of a waterfall. All of its text is [printable](crate::text::printable).
#[derive(Default)]
pub struct Row {
    pub section: Section,
    pub depth: usize,
    pub name: String,
    /// The step's id in the tree. The rows of attempts, undos and collapsed steps have no id.
    pub step: Option<usize>,
    /// Whether the row is an attempt, or stands for several collapsed rows.
    pub is_minor: bool,
    pub is_critical: bool,
    pub color: StatusColor,
    pub interval: Option<Interval>,
    /// The parts of the bar. Where they overlap, later ones are drawn on top.
    pub phases: Vec<(Phase, Interval)>,
    pub outcome: String,
    pub remarks: Vec<String>,
    pub errors: Vec<String>,
}

pub fn rows(tree: &Tree<'_>, limits: RowLimits) -> Vec<Row> {
    let (handlers, steps): (Vec<_>, Vec<_>) =
        tree.roots.iter().partition(|&&id| tree.nodes[id].step.on_failure);
    let mut builder = RowBuilder { tree, limits, section: Section::Tries, rows: Vec::new() };
    builder.add_tries();
    builder.section = Section::Steps;
    builder.add_siblings(&steps, 0);
    builder.section = Section::Undo;
    builder.add_undos();
    builder.section = Section::OnFailure;
    builder.add_siblings(&handlers, 0);
    match limits.halved() {
        Some(smaller) if builder.rows.len() > limits.total => rows(tree, smaller),
        _ => builder.rows,
    }
}
