//! Draws a report as HTML that needs no script and fetches nothing, so that it can be saved and passed around.
//!
//! The dashboard builds its own pages from the parts that are exported here.

mod graph;
pub mod layout;
mod ruler;
mod summary;
pub mod svg;
mod timeline;

use std::hash::{DefaultHasher, Hash, Hasher};

use maud::{DOCTYPE, Markup, PreEscaped, html};
use stepweave::Report;

use crate::limits::RowLimits;
use crate::rows::rows;
use crate::text::{clipped, printable};
use crate::tree::Tree;

/// The style sheet for all of this module's markup.
pub const STYLE: &str = include_str!("style.css");
/// A second defence against injected markup, behind the template's escaping.
const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; img-src data:";
const MAX_TEXT_COLUMNS: usize = 2000;
const MAX_NAMES: usize = 12;

/// A whole HTML document that shows the report.
pub fn page(report: &Report, limits: RowLimits) -> String {
    let ReportParts { findings, facts, charts } = ReportParts::new(report, limits);
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content=(CONTENT_SECURITY_POLICY);
                meta name="viewport" content="width=device-width, initial-scale=1";
                // Without an icon here, a browser would ask the server for one.
                link rel="icon" href="data:,";
                title { (untrusted(&report.flow)) " " (report.status) " · stepweave" }
                style { (PreEscaped(STYLE)) }
            }
            body { main { (summary::heading(report)) (findings) dl { (facts) } (charts) } }
        }
    };
    page.into_string() + "\n"
}

/// The parts of a report's page, to go inside one that has [`STYLE`]. The report may be that of a run so far.
pub struct ReportParts {
    /// A paragraph for each thing that went wrong.
    pub findings: Markup,
    /// The groups of a `<dl>`: the counts of steps, the critical path, the start and the ids.
    pub facts: Markup,
    /// The waterfall and the graphs.
    pub charts: Markup,
}

impl ReportParts {
    /// Draws the parts.
    pub fn new(report: &Report, limits: RowLimits) -> Self {
        let tree = Tree::new(report);
        let rows = rows(&tree, limits);
        let charts = html! {
            (timeline::timeline(&tree, &rows))
            (graph::graphs(&tree, &rows))
        };
        Self { findings: summary::findings(report), facts: summary::facts(&tree), charts }
    }
}

/// Makes text from a flow file or a backend printable, and bounds its length. The template still has to escape it.
pub fn untrusted(text: &str) -> String {
    clipped(&printable(text), MAX_TEXT_COLUMNS)
}

/// Lists the first few of these steps' names, and says how many more there are.
pub fn step_names(names: &[&str], separator: &str) -> Markup {
    html! {
        @for (index, name) in names.iter().take(MAX_NAMES).enumerate() {
            @if index > 0 { (separator) }
            code { (untrusted(name)) }
        }
        @if names.len() > MAX_NAMES { " and " (names.len() - MAX_NAMES) " more" }
        @if names.is_empty() { "none" }
    }
}

/// A value for `data-key`, by which the dashboard's script knows an element again when others have come before it.
fn key_of(identity: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    identity.hash(&mut hasher);
    hasher.finish()
}
