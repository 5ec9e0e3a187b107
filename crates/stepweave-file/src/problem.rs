//! Errors and warnings about a file, shown with the source line that each is about.

use std::fmt;
use std::sync::Arc;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use stepweave_expr::Span;

use crate::source::Source;

/// How many problems are shown. Any more would be noise, since most follow from the first few.
const MAX_SHOWN: usize = 100;

/// An error or a warning about a file.
#[derive(Debug, Clone)]
pub struct Problem {
    /// For a warning, the name by which a comment in the file can accept it.
    pub(crate) warning: Option<&'static str>,
    pub(crate) location: Option<Location>,
    pub(crate) message: String,
    pub(crate) help: Option<String>,
    /// Whether a file that version 1 stored loads despite this error, so that its runs can end.
    pub(crate) is_allowed_in_version_1: bool,
}

/// The part of a file that a problem is about.
#[derive(Debug, Clone)]
pub(crate) struct Location {
    pub source: Arc<Source>,
    pub span: Span,
}

impl Problem {
    pub(crate) fn new(source: &Arc<Source>, span: Span, message: impl Into<String>) -> Self {
        let (source, span) = source.in_included(span).unwrap_or((source, span));
        Self {
            location: Some(Location { source: Arc::clone(source), span }),
            ..Self::without_location(message)
        }
    }

    pub(crate) fn without_location(message: impl Into<String>) -> Self {
        Self {
            warning: None,
            location: None,
            message: message.into(),
            help: None,
            is_allowed_in_version_1: false,
        }
    }

    pub(crate) fn help(&mut self, help: impl Into<String>) -> &mut Self {
        self.help = Some(help.into());
        self
    }

    /// Whether the problem is only a warning, so that the flow can run.
    pub fn is_warning(&self) -> bool {
        self.warning.is_some()
    }

    fn sort_key(&self) -> impl Ord + use<> {
        let position =
            self.location.as_ref().map(|Location { source, span }| (source.path.clone(), span.start));
        (position, self.message.clone())
    }

    fn render(&self, renderer: &Renderer) -> String {
        let title = match self.warning {
            Some(code) => Level::WARNING.primary_title(&self.message).id(code),
            None => Level::ERROR.primary_title(&self.message),
        };
        let snippet = self.location.as_ref().map(|Location { source, span }| {
            let number = source.line_of(span.start);
            let line = source.line_range(number);
            let marked =
                span.start.min(line.end) - line.start..span.end.clamp(span.start, line.end) - line.start;
            Snippet::source(source.line(number))
                .line_start(number)
                .path(source.path.display().to_string())
                .annotation(AnnotationKind::Primary.span(marked))
        });
        let help = self.help.as_ref().map(|help| Level::HELP.message(help));
        renderer.render(&[Group::with_title(title).elements(snippet).elements(help)])
    }
}

/// Formats problems for a terminal, each with its source line and a caret.
pub fn render(problems: &[Problem], colour: bool) -> String {
    let renderer = if colour { Renderer::styled() } else { Renderer::plain() };
    let mut shown: Vec<_> =
        problems.iter().take(MAX_SHOWN).map(|problem| problem.render(&renderer)).collect();
    if problems.len() > MAX_SHOWN {
        shown.push(format!("and {} more", problems.len() - MAX_SHOWN));
    }
    shown.join("\n\n")
}

/// Sorts problems into the order of the text, and removes duplicates: an alias repeats its anchor's problems.
pub(crate) fn sort_and_dedup(problems: &mut Vec<Problem>) {
    problems.sort_by_cached_key(Problem::sort_key);
    problems.dedup_by_key(|problem| problem.sort_key());
}

/// Why a flow file cannot be loaded. It prints every problem, each with its source line.
#[derive(Clone)]
pub struct LoadError(pub(crate) Vec<Problem>);

impl LoadError {
    /// The problems, for the `stepweave` command to show in colour. This is unstable.
    #[doc(hidden)]
    pub fn problems(&self) -> &[Problem] {
        &self.0
    }
}

impl fmt::Display for LoadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&render(&self.0, false))
    }
}

/// Shows the problems as `Display` does, because `Debug` is what `main` and `unwrap` print.
impl fmt::Debug for LoadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the flow file cannot be loaded\n{self}")
    }
}

impl std::error::Error for LoadError {}
