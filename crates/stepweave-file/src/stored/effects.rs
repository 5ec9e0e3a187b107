//! What a flow's runs can change, which decides how a failed or cancelled run is reported.

use stepweave::StepReport;

use super::StoredFile;
use crate::syntax::{Definition, Effect, StepDefinition};

impl StoredFile {
    /// Whether a run can do more than read. `on_failure` steps and reminders count, and logins do not.
    pub fn can_write(&self) -> bool {
        let files = self.0.loaded.definition().and_nested();
        let mut steps = files.iter().flat_map(|file| &file.steps).flat_map(StepDefinition::and_reminder);
        steps.any(|step| step.effect() != Effect::Read)
    }

    /// Whether cancelling a run could leave anything to undo.
    pub fn has_undo(&self) -> bool {
        self.files().flat_map(|file| &file.steps).any(|step| step.undo.is_some())
    }

    /// Whether any of these steps of a report started and does more than read. `on_failure` steps do not count.
    pub fn may_have_written<'a>(&self, steps: impl IntoIterator<Item = &'a StepReport>) -> bool {
        let file = self.0.loaded.definition();
        let mut started = steps.into_iter().filter(|step| step.attempts > 0 && !step.on_failure);
        started.any(|step| is_write(file, &step.name.split('/').collect::<Vec<_>>()))
    }
}

/// Whether the step with this path in a report, such as `orders/3/charge`, does more than read.
fn is_write(file: &Definition, path: &[&str]) -> bool {
    let [name, rest @ ..] = path else { return false };
    // The steps of a flow that an undo runs are not found, and are not writes that need undoing.
    let Some(step) = file.steps.iter().find(|step| *step.name == **name) else { return false };
    let item_numbers = rest.iter().take_while(|part| part.parse::<usize>().is_ok()).count();
    match (&rest[item_numbers..], step.action.nested()) {
        (["remind", _, ..], _) if let Some(reminder) = &step.remind => reminder.step.effect() != Effect::Read,
        ([], _) => step.effect() != Effect::Read,
        // A step with its own undo or commit is the write, and the steps inside it do not count.
        (inner_path, Some(nested)) if !step.has_undo_or_commit() => is_write(nested, inner_path),
        _ => false,
    }
}
