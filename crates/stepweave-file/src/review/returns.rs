//! Warns of a `return` that may end the flow sooner than the file suggests.

use stepweave_expr::{Template, Value};

use super::Reviewer;
use crate::reader::parse_duration;
use crate::syntax::Action;

impl Reviewer<'_> {
    pub(super) fn review_returns(&mut self) {
        let file = self.file;
        let steps = file.main_steps();
        for (index, _) in file.returns() {
            let step = &steps[index];
            // A check that is listed above the `return`, and may not have been made when that ends the flow.
            let overtaken = self.earlier[index].zeroes().take_while(|&above| above < index).find(|&above| {
                matches!(steps[above].action, Action::Fail { .. } | Action::Return(_))
                    && !self.earlier[above].contains(index)
            });
            if let Some(above) = overtaken
                && file.sequential.is_none()
            {
                let above = &steps[above].name;
                self.warn(
                    "unordered-return",
                    step.span,
                    format!("step `{}` can return without waiting for `{above}`, which is listed above it", step.name),
                    format!("add `after: [{above}]` or `sequential: true`; if either may win, say `sequential: false`"),
                );
            }
            if step.when.is_none()
                && let Some(later) = (0..steps.len()).find(|&later| self.earlier[later].contains(index))
            {
                self.warn(
                    "unreachable",
                    steps[later].span,
                    format!(
                        "step `{}` never runs, as `{}` always returns before it",
                        steps[later].name, step.name
                    ),
                    format!("give `{}` a `when`", step.name),
                );
            }
        }
        for step in &file.steps {
            if let Some(key) = step.fallback.as_ref().and_then(action_in) {
                self.warn(
                    "literal-action",
                    step.span,
                    format!("the fallback of `{}` is only a value, so it does not {key}", step.name),
                    format!(
                        "say `optional: true`, and give a later step the `{key}` and \
                         `when: ${{info.{}.outcome == 'degraded'}}`",
                        step.name
                    ),
                );
            }
        }
    }
}

/// The key of the action that a fallback seems to be. A fallback is data, whatever its keys are.
fn action_in(fallback: &Template) -> Option<&'static str> {
    let keys = fallback.keys()?;
    let is_wait = |wait: &Value| match wait {
        Value::Text(time) => parse_duration(time).is_some(),
        _ => wait.field("signal").or(wait.field("until")).is_some(),
    };
    let waits = match fallback {
        Template::Constant(value) => value.field("wait").is_some_and(is_wait),
        Template::Object(fields) => fields.iter().any(|(key, wait)| {
            &**key == "wait" && wait.keys().is_some_and(|keys| keys == ["signal"] || keys == ["until"])
        }),
        _ => false,
    };
    if waits { Some("wait") } else { (keys == ["return"]).then_some("return") }
}
