//! Warns of waits that cannot run their course, of signals that nothing waits for, and of credentials that a wait
//! may outlast.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use http::HeaderName;
use humantime::format_duration;
use stepweave_expr::{Expression, Name, Template};

use super::Reviewer;
use crate::connector::RequestPart;
use crate::headers::{headers_in, is_proof_of_identity};
use crate::syntax::{Action, Definition, SendSignal, StepDefinition, Wait, can_be_named, describe_name};

impl Reviewer<'_> {
    /// `files` are all those that are being checked.
    pub(super) fn review_waits(&mut self, files: &[Arc<Definition>]) {
        let file = self.file;
        for step in &file.steps {
            self.review_wait_limits(step);
        }
        for action in file.actions() {
            if let Action::Signal(signal) = action
                && let Some(receiver) = files.iter().find(|other| other.name == signal.flow.value)
            {
                self.review_signal(signal, receiver);
            }
        }
        self.review_credentials();
    }

    fn review_wait_limits(&mut self, step: &StepDefinition) {
        const CODE: &str = "wait-cannot-fit";
        let name = &step.name;
        let Some(longest) = step.longest_wait() else { return };
        let needed = match &step.action {
            Action::Wait(Wait::Time(time)) => Some(*time),
            Action::Wait(_) => None,
            action => action
                .nested()
                .and_then(|inner| inner.steps.iter().filter_map(StepDefinition::longest_wait).max()),
        };
        if let (Some(timeout), Some(needed)) = (step.timeout, needed)
            && timeout.value <= needed
            && needed < Duration::MAX
        {
            let (needed, limit) = (format_duration(needed), format_duration(timeout.value));
            let message = format!("`{name}` can wait for {needed}, but its timeout is {limit}");
            self.warn(
                CODE,
                timeout.span,
                message,
                "a step's timeout counts its waits: lengthen it, or remove it",
            );
        }
        if let Some(expires) = self.file.expires
            && expires.value <= longest
            && longest < Duration::MAX
            && (step.fallback.is_some() || step.awaited_signal().is_none())
        {
            let (longest, limit) = (format_duration(longest), format_duration(expires.value));
            let message = format!("`{name}` can wait for {longest}, but the run expires after {limit}");
            self.warn(
                CODE,
                step.span,
                message,
                "an expired run fails, whatever fallback it has: lengthen `expires`",
            );
        }
        if let Some(reminder) = step.remind.as_ref().filter(|reminder| reminder.every.value >= longest) {
            let message =
                format!("no reminder is sent, as `{name}` waits for at most {}", format_duration(longest));
            self.warn(
                CODE,
                reminder.every.span,
                message,
                "the first reminder comes after `every`: shorten it",
            );
        }
    }

    fn review_signal(&mut self, signal: &SendSignal, receiver: &Definition) {
        let flow = &signal.flow.value;
        let awaited = receiver.awaited_signals();
        let (message, help) = match (&signal.name, &signal.caller, &receiver.caller) {
            _ if awaited.is_empty() => {
                (format!("`{flow}` waits for no signal"), "give it a step with `wait: {signal: NAME}`".into())
            }
            (Template::Constant(name), ..)
                if !awaited.iter().any(|own| can_be_named(own, &name.to_text())) =>
            {
                let names: Vec<_> = awaited.iter().map(|own| format!("`{}`", describe_name(own))).collect();
                (
                    format!("`{flow}` never waits for `{}`", name.to_text()),
                    format!("it waits for {}", names.join(", ")),
                )
            }
            (_, None, Some(_)) => (
                format!("`{flow}` has a `caller`, so a key alone finds none of its runs"),
                "give the signal the same `caller`".into(),
            ),
            (_, Some(_), None) => {
                (format!("`{flow}` has no `caller`"), "leave out the signal's `caller`".into())
            }
            _ => return,
        };
        self.warn("undeliverable-signal", signal.flow.span, message, help);
    }

    fn review_credentials(&mut self) {
        const CODE: &str = "stale-credential";
        let file = self.file;
        let is_long =
            |&index: &usize| file.steps[index].longest_wait().is_some_and(|time| time >= Wait::LONG);
        let waits: Vec<_> = (0..file.steps.len()).filter(is_long).collect();
        if waits.is_empty() {
            return;
        }
        let commits: Vec<_> = (0..file.steps.len())
            .filter(|&index| file.steps[index].commit && file.steps[index].when.is_none())
            .collect();
        let follows_commit: Vec<_> = self
            .earlier
            .iter()
            .map(|earlier| commits.iter().any(|&commit| earlier.contains(commit)))
            .collect();
        for (index, step) in file.steps.iter().enumerate() {
            for (position, action) in step.actions().enumerate() {
                // A reminder runs during its own wait. An undo or an on_failure step can follow any wait.
                let mut passed = waits.iter().copied().filter(|&wait| match (position, &step.remind) {
                    _ if step.on_failure => true,
                    (0, _) => self.earlier[index].contains(wait),
                    (_, Some(_)) => wait == index || self.earlier[index].contains(wait),
                    // Past a commit, nothing is undone.
                    (_, None) => !follows_commit[wait],
                });
                let user = match (position, &step.remind) {
                    (0, _) => format!("`{}`", step.name),
                    (_, Some(_)) => format!("the reminder of `{}`", step.name),
                    (_, None) => format!("the undo of `{}`", step.name),
                };
                let found = match callers_credential(action, file) {
                    Some(header) => passed.next().map(|wait| {
                        (
                            wait,
                            format!("the caller's `{header}`"),
                            "send a credential of the flow's own, from `env`",
                        )
                    }),
                    None => logins_of(action, file).into_iter().find_map(|login| {
                        let wait = passed.clone().find(|&wait| !self.earlier[login].contains(wait))?;
                        let token = format!("a token from `{}`", file.steps[login].name);
                        Some((wait, token, "log in again after the wait"))
                    }),
                };
                if let Some((wait, credential, help)) = found {
                    let wait = &file.steps[wait].name;
                    let message = format!("{user} sends {credential}, which may expire while `{wait}` waits");
                    self.warn(CODE, step.span, message, help);
                }
            }
        }
    }
}

/// A header of the caller's that proves who they are, and that the action or its nested flow sends on.
fn callers_credential(action: &Action, file: &Definition) -> Option<HeaderName> {
    let of_nested = action.nested().into_iter().flat_map(|inner| inner.and_nested());
    let mut actions = vec![(action, file)];
    actions.extend(of_nested.flat_map(|inner| inner.actions().map(move |action| (action, inner))));
    actions.into_iter().find_map(|(action, file)| {
        let call = action.connector_call()?;
        let set: HashSet<_> = (call.request_parts().into_iter())
            .filter_map(|part| if let RequestPart::Header(name, _) = part { Some(name) } else { None })
            .collect();
        let forwarded = call.definition().forward_headers().unwrap_or(&file.forward_headers);
        let forwarded = forwarded.iter().filter(|name| !set.contains(name)).cloned();
        let read = headers_in(call.expressions().into_iter().flat_map(Expression::uses));
        forwarded.chain(read.iter().flatten().filter_map(|name| name.parse().ok())).find(is_proof_of_identity)
    })
}

/// The calls whose replies the action sends as proof of its identity.
fn logins_of(action: &Action, file: &Definition) -> Vec<usize> {
    let parts = action.connector_call().into_iter().flat_map(|call| call.request_parts());
    let proofs =
        parts.filter(|part| matches!(part, RequestPart::Header(name, _) if is_proof_of_identity(name)));
    let uses = proofs.flat_map(RequestPart::expressions).flat_map(Expression::uses);
    let steps = uses.filter_map(|found| if let Name::Step(step) = *found.name { Some(step) } else { None });
    steps.filter(|&step| file.steps[step].action.connector_call().is_some()).collect()
}
