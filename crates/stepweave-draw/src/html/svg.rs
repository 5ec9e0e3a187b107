//! The SVG that a run's graph and the dashboard's graph of a flow have in common. Each draws its own boxes.

use maud::{Markup, html};

use super::layout::{BOX_HEIGHT, Edge, Layout, Point};

/// The most boxes that one graph should have.
pub const MAX_BOXES: usize = 60;
/// How many columns of a step's name fit in a box.
pub const NAME_COLUMNS: usize = 17;
/// A graph that would have to shrink any further scrolls instead, so that its text can still be read.
const MIN_SCALE: f64 = 0.8;

/// Wraps a graph's arrows and boxes in an `<svg>` of the layout's size.
pub fn canvas(&Layout { width, height, .. }: &Layout, drawing: Markup) -> Markup {
    html! {
        div.graph tabindex="0" role="group" aria-label="Which step waited for which" {
            svg viewBox={ "0 0 " (width) " " (height) }
                style={ "max-width:" (width) "px;min-width:" ((width * MIN_SCALE).round()) "px" } { (drawing) }
        }
    }
}

/// Draws one of the layout's edges, highlighted if it is on the critical path.
pub fn arrow(layout: &Layout, edge: &Edge, is_critical: bool) -> Markup {
    let Point { x, y } = layout.boxes[edge.to];
    html! {
        g.edge.critical[is_critical] {
            path d=(edge.path) {}
            path.head d={ "M" (x - 1.0) " " (y) "l-7 -4v8z" } {}
        }
    }
}

/// The `transform` attribute that moves a box from the origin to its position in a layout.
pub fn box_transform(&Point { x, y }: &Point) -> String {
    html! { "translate(" (x) " " (y - BOX_HEIGHT / 2.0) ")" }.into_string()
}
