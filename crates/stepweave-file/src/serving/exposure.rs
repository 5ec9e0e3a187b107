//! Finds where a served file would expose values that its author never listed.
//!
//! A file with no `output` gives the value of every step, which may include a login's token.

use std::sync::Arc;

use stepweave_expr::{Name, PathKey, Span};

use crate::problem::Problem;
use crate::syntax::{Definition, StepDefinition};

/// Reports each missing `output` that would expose steps' values. `files` ends with a served file, and the others are
/// the files that it runs.
pub(super) fn missing_outputs(files: &[Arc<Definition>]) -> Vec<Problem> {
    let mut problems = Vec::new();
    if let Some(served) = files.last().filter(|file| file.has_default_output()) {
        let span = served.main_steps().last().map_or_else(Span::default, |step| step.span);
        let message = "a served file must have an `output`, or its callers would get the value of every step";
        let help = format!(
            "add what callers may see, such as {}, or `output: {{}}` for nothing",
            example_output(served)
        );
        problems.push_mut(Problem::new(&served.source, span, message)).help(help);
    }
    for file in files {
        for found in file.run_uses() {
            let Name::Step(step) = *found.name else { continue };
            let Some(nested) = exposed_file(&file.steps[step], &found.full_path) else { continue };
            let span = file.source.narrow(found.expression.span, found.text);
            let path = nested.source.path.display();
            let message = format!("this takes the value of every step of {path}, which has no `output`");
            let help = format!("in that file, add what may be passed on, such as {}", example_output(nested));
            problems.push_mut(Problem::new(&file.source, span, message)).help(help);
        }
    }
    problems
}

/// The nested file with no `output` whose whole value is read when these `fields` of `step` are, if there is one.
fn exposed_file<'a>(step: &'a StepDefinition, fields: &[PathKey]) -> Option<&'a Definition> {
    let nested = step.action.nested().filter(|nested| nested.has_default_output())?;
    match fields.get(step.list_levels()..) {
        Some([Some(name), rest @ ..]) => {
            exposed_file(nested.steps.iter().find(|step| step.name == *name)?, rest)
        }
        _ => Some(nested),
    }
}

fn example_output(file: &Definition) -> String {
    let name = file.main_steps().last().map_or("NAME", |step| &step.name);
    format!("`output: {{{name}: \"${{steps.{name}}}\"}}`")
}
