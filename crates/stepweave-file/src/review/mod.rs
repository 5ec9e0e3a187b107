//! `check`'s warnings: what is valid but risky. They need neither a run nor the environment.

mod literals;
mod nullability;
mod outline;
mod returns;
mod time;
mod values;
mod waits;
mod writes;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use fixedbitset::FixedBitSet;
use stepweave_expr::Span;

pub use self::outline::Outline;
pub(crate) use self::outline::describe_limits;
use crate::compile::SharedResources;
use crate::limits::Limits;
use crate::problem::{Location, Problem, sort_and_dedup};
use crate::syntax::{Action, Definition, FileSet};

/// What was found in some files and those that they run.
pub struct Review {
    /// Errors, and warnings about the files that have no errors.
    pub problems: Vec<Problem>,
    /// An outline of each file that was asked for and has no errors.
    pub outlines: Vec<Outline>,
}

struct Reviewer<'a> {
    file: &'a Definition,
    /// The longest that each file reviewed so far can take, for the files that run it.
    worst_cases: &'a HashMap<*const Definition, Duration>,
    /// For each step, all the steps that have ended before it starts.
    earlier: Vec<FixedBitSet>,
    problems: &'a mut Vec<Problem>,
}

/// Finds all that is wrong with these files, and all that is risky.
pub fn review(paths: &[PathBuf], limits: &Limits) -> Review {
    let mut files = FileSet::new(limits);
    files.accepts_services = true;
    let wanted: Vec<_> = paths.iter().filter_map(|path| files.open(path)).collect();
    let mut problems = files.problems;
    // Declaring the pools, breakers and services finds those on which the files disagree.
    let mut shared = SharedResources::default();
    for file in &files.flows {
        shared.declare(file, &mut problems);
    }
    let mut worst_cases = HashMap::new();
    let stored = writes::stored_without_retry(&files.flows);
    let broken: Vec<_> =
        problems.iter().filter_map(|problem| Some(Arc::clone(&problem.location.as_ref()?.source))).collect();
    // Each flow reads a file of services for itself, so that file is told by its path.
    let is_broken =
        |file: &Definition| file.sources().any(|own| broken.iter().any(|other| other.path == own.path));
    for file in files.flows.iter().filter(|file| !is_broken(file)) {
        let is_nested = files
            .flows
            .iter()
            .flat_map(|parent| parent.actions())
            .filter_map(Action::nested)
            .any(|inner| Arc::ptr_eq(inner, file));
        let mut reviewer = Reviewer {
            file,
            worst_cases: &worst_cases,
            earlier: file.earlier_steps(),
            problems: &mut problems,
        };
        let worst_case = reviewer.review_time(is_nested);
        reviewer.review_values();
        reviewer.review_literals();
        reviewer.review_writes();
        reviewer.review_returns();
        reviewer.review_waits(&files.flows);
        if let Some(&is_whole) = stored.get(&Arc::as_ptr(file)) {
            reviewer.review_crashes(is_whole);
        }
        if (file.route.is_some() || file.background) && file.has_default_output() {
            let message =
                "`serve` refuses a file with no `output`, which would give every step's value".into();
            reviewer.warn("no-output", Span::default(), message, "add what callers may see, or `output: {}`");
        }
        worst_cases.insert(Arc::as_ptr(file), worst_case);
    }
    problems.retain(|problem| !is_accepted(problem));
    sort_and_dedup(&mut problems);
    let outline = |file: Arc<Definition>| {
        Some(Outline { worst_case: worst_cases.get(&Arc::as_ptr(&file)).copied()?, file })
    };
    Review { problems, outlines: wanted.into_iter().filter_map(outline).collect() }
}

/// Whether the file accepts a warning with `# accept CODE: reason`, on its line or in the comment lines just above.
fn is_accepted(problem: &Problem) -> bool {
    let (Some(code), Some(Location { source, span })) = (problem.warning, &problem.location) else {
        return false;
    };
    let line = source.line_of(span.start);
    let above =
        (1..line).rev().map(|line| source.line(line)).take_while(|line| line.trim_start().starts_with('#'));
    let mut comments = above.chain([source.line(line)]).flat_map(|line| line.split('#').skip(1));
    comments.any(|comment| {
        comment.trim_start().strip_prefix("accept ").is_some_and(|rest| rest.starts_with(code))
    })
}

impl Reviewer<'_> {
    fn warn(&mut self, code: &'static str, span: Span, message: String, help: impl Into<String>) {
        let problem = Problem { warning: Some(code), ..Problem::new(&self.file.source, span, message) };
        self.problems.push_mut(problem).help(help);
    }

    fn nested_worst_case(&self, action: &Action) -> Duration {
        action
            .nested()
            .and_then(|inner| self.worst_cases.get(&Arc::as_ptr(inner)))
            .copied()
            .unwrap_or_default()
    }
}
