//! The rules, as things that must be true of any history.

/// A failure names the step, and shows all that its run did.
macro_rules! ensure {
    ($run:expr, $node:expr, $holds:expr, $rule:expr) => {
        assert!($holds, "`{}`: {}\n{}", $node.path, $rule, crate::rules::describe($run))
    };
}

mod attempts;
mod control;
mod failure;
mod order;
mod sharing;
mod undo;

use std::fmt::Write;

pub use self::control::check_dropped_rounds;
use crate::case::Case;
use crate::history::History;
use crate::play::Played;

pub fn check(case: &Case, played: &Played) {
    let runs = Vec::from_iter((0..played.runs.len()).map(|number| History::of(case, played, number)));
    for run in &runs {
        order::check(run);
        failure::check(run);
        attempts::check(run);
        undo::check(run);
        control::check(run);
    }
    sharing::check(case, played, &runs);
}

fn describe(run: &History) -> String {
    let mut text = format!("{:?} ended {} at {}\n", run.caller, run.report.status, run.root().ended);
    for node in run.nodes.iter().skip(1).filter(|node| node.has_started()) {
        let (path, outcome, times) = (&node.path, node.outcome, node.started..node.ended);
        let (undo, error) = (node.report.and_then(|step| step.undo), node.report.map(|step| &step.error));
        writeln!(text, "{path} {outcome} {times:?}, undo {undo:?}, {error:?}").unwrap();
    }
    for call in &run.calls {
        let times = call.began.at..call.ended.at;
        writeln!(text, "  {times:?} {} {:?} {}: {:?}", call.path, call.role, call.attempt, call.reply)
            .unwrap();
    }
    text
}
