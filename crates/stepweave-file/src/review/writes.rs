//! Writes that may happen sooner, or less often, than the file suggests.

use super::Reviewer;
use crate::expr::Name;
use crate::syntax::{Action, Request, StepDefinition};

impl Reviewer<'_> {
    pub(super) fn writes(&self, step: &StepDefinition) -> bool {
        step.has_effect()
            || step.action.request().is_some_and(Request::is_write)
            || self.summary_of(&step.action).writes
    }

    /// Gives whether the flow writes.
    pub(super) fn review_writes(&mut self) -> bool {
        let steps = self.file.main_steps();
        let writes: Vec<_> = steps.iter().enumerate().filter(|(_, step)| self.writes(step)).collect();
        for &(index, step) in &writes {
            self.review_key(step);
            let overtaken = self.earlier[index].zeroes().take_while(|&above| above < index).find(|&above| {
                !matches!(steps[above].action, Action::Value(_)) && !self.earlier[above].contains(index)
            });
            if let Some(above) =
                overtaken.filter(|_| self.file.sequential.is_none()).map(|above| &steps[above].name)
            {
                self.warn(
                    "unordered-write",
                    step.span,
                    format!("step `{}` writes without waiting for `{above}`, which is listed above it", step.name),
                    format!("add `after: [{above}]` or `sequential: true`; if they may run together, say `sequential: false`"),
                );
            }
        }
        !writes.is_empty()
    }

    fn review_key(&mut self, step: &StepDefinition) {
        let Some(key) = step.action.request().and_then(|request| request.idempotency_key.as_ref()) else {
            return;
        };
        let varies = key.uses().any(|found| matches!(found.name, Name::Item | Name::Index | Name::Previous));
        if (step.for_each.is_some() || step.repeat.is_some()) && !varies {
            let message = format!(
                "every call of `{}` has the same idempotency key, so a backend applies only one",
                step.name
            );
            self.warn("shared-key", step.span, message, "put `${index}` in the key");
        }
    }
}
