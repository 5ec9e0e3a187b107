//! `stepweave check` and `stepweave graph`.

use std::collections::HashSet;
use std::time::SystemTime;

use stepweave_draw::text::{counted, printable};
use stepweave_file::unstable::tooling::{Suite, is_test_file, render, review};

use crate::args::{CheckArgs, GraphArgs};
use crate::exit::{CommandError, Exit};
use crate::paths::expand;
use crate::terminal::table;
use crate::{stderr, stdout};

pub fn check(args: &CheckArgs) -> Result<Exit, CommandError> {
    let limits = args.limits.limits();
    let (tests, flows): (Vec<_>, Vec<_>) =
        expand(&args.paths)?.into_iter().partition(|path| is_test_file(path));
    let mut found = review(&flows, &limits);
    if !tests.is_empty() {
        // A test file repeats the errors of its flow, so problems that read the same are shown once.
        let text_of = |problem: &_| render(std::slice::from_ref(problem), false);
        let mut seen: HashSet<_> = found.problems.iter().map(text_of).collect();
        let in_tests = tests.iter().filter_map(|test| Suite::read(test, &limits).err()).flatten();
        found.problems.extend(in_tests.filter(|problem| seen.insert(text_of(problem))));
    }
    if args.explain {
        for outline in &found.outlines {
            let heading: Vec<_> = outline.heading().lines().map(printable).collect();
            stdout::styled(format_args!("{}\n\n{}\n", heading.join("\n"), table(&outline.policy_table())))?;
        }
    }
    for line in found.outlines.iter().filter_map(|outline| outline.next_ticks(SystemTime::now())) {
        stdout::raw(format_args!("{}\n", printable(&line)))?;
    }
    if !found.problems.is_empty() {
        stderr::info(render(&found.problems, true) + "\n\n");
    }
    let warnings = found.problems.iter().filter(|problem| problem.is_warning()).count();
    let errors = found.problems.len() - warnings;
    let files = counted(flows.len() + tests.len(), "file");
    match (errors, warnings) {
        (0, 0) => stderr::info(format_args!("{files} checked: no problems\n")),
        _ => stderr::info(format_args!(
            "{files} checked: {}, {}\n",
            counted(errors, "error"),
            counted(warnings, "warning")
        )),
    }
    Ok(if errors > 0 || (args.strict && warnings > 0) { Exit::Refused } else { Exit::Done })
}

pub fn graph(args: &GraphArgs) -> Result<Exit, CommandError> {
    let mut found = review(std::slice::from_ref(&args.file), &args.limits.limits());
    found.problems.retain(|problem| !problem.is_warning());
    match found.outlines.first() {
        Some(outline) if found.problems.is_empty() => stdout::raw(outline.mermaid()).map(|()| Exit::Done),
        None if found.problems.is_empty() => Err(CommandError::refused(format!(
            "{} is a file of services, and not a flow",
            args.file.display()
        ))),
        _ => Err(CommandError::problems(&found.problems)),
    }
}
