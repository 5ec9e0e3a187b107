//! Stops a paging loop that would send the same request for ever.
//!
//! Polling sends the same request on purpose, so a loop is checked only if its expressions show that it pages.

use std::hash::{DefaultHasher, Hash, Hasher};

use serde::{Deserialize, Serialize};
use stepweave::StepError;
use stepweave_expr::{Expression, Name, Use, Value};

use super::StepRef;
use crate::connector::RequestPart;
use crate::scope::Scope;
use crate::syntax::{Action, Repeat, StepDefinition};

/// How many of a loop's latest requests are remembered.
const RECENT_REQUESTS: u32 = 3;

pub(super) struct PagingCheck {
    step: StepRef,
    /// Whether sending the last request again is an error only if the last two replies were the same too. A cursor that
    /// the backend keeps, such as Elasticsearch's scroll id, is the same for every page.
    needs_same_reply: bool,
}

/// Digests of what a loop has sent and received. Another build may hash differently, and then only sees a repeat later.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct History {
    /// Some of the requests, each after the number of its round.
    requests: Vec<(u32, u64)>,
    last_reply: Option<u64>,
}

impl PagingCheck {
    /// Gives `None` for a loop that may be polling.
    pub fn of(step: &StepRef, repeat: &Repeat) -> Option<Self> {
        let is_call = matches!(step.action, Action::Connector(_) | Action::Flow(_) | Action::Function { .. });
        if !is_call || repeat.is_poll == Some(true) {
            return None;
        }
        let tested: Vec<_> = repeat.condition.uses().filter(reads_reply).collect();
        let sent: Vec<_> =
            request_of(step).into_iter().flat_map(Expression::uses).filter(reads_reply).collect();
        // As in `previous.state != 'done'` and `info.job.status == 202`.
        let tests_state = tested.iter().any(|test| {
            test.compared_with.iter().any(|word| !word.is_empty())
                || (*test.name == Name::Round && last_field(test) == "status")
        });
        let tests_what_it_sends = tested
            .iter()
            .any(|test| sent.iter().any(|part| part.name == test.name && part.full_path == test.full_path));
        let has_cursor = tested.iter().chain(&sent).any(is_named_as_cursor);
        let needs_same_reply = match repeat.is_poll {
            Some(false) => false,
            _ if tested.is_empty() || tests_state => return None,
            _ if tests_what_it_sends && (has_cursor || repeat.every.is_zero()) => false,
            _ if has_cursor || (!sent.is_empty() && repeat.every.is_zero()) => true,
            _ => return None,
        };
        Some(Self { step: step.clone(), needs_same_reply })
    }

    /// Records the request that `round` would send, and fails if that is an earlier one. `scope` is that round's, and
    /// `reply` that of the round before it.
    pub fn check(
        &self,
        history: &mut History,
        round: u32,
        scope: &Scope,
        reply: Option<&Value>,
    ) -> Result<(), StepError> {
        // A request that cannot be rendered fails its round, with a better message than could be given here.
        let values: Result<Vec<_>, _> = self.varying().map(|expression| expression.evaluate(scope)).collect();
        let Ok(request) = values.as_deref().map(digest) else { return Ok(()) };
        let reply = reply.filter(|_| self.needs_same_reply).map(|reply| digest(std::slice::from_ref(reply)));
        let has_progressed = std::mem::replace(&mut history.last_reply, reply) != reply;
        match history.requests.iter().rfind(|&&(_, earlier)| earlier == request) {
            Some(&(earlier, _)) if earlier + 1 == round && has_progressed => {}
            Some(&(earlier, _)) => return Err(scope.permanent_error(self.message(round, earlier))),
            None => {}
        }
        // The first rounds are kept for a backend that starts again from the top. With the latest power of two, a cycle
        // of any length is found, as in Brent's algorithm.
        let power_of_two = 1 << round.max(1).ilog2();
        history.requests.retain(|&(old, _)| old <= 1 || old == power_of_two || round - old < RECENT_REQUESTS);
        history.requests.push((round, request));
        Ok(())
    }

    fn message(&self, round: u32, earlier: u32) -> String {
        let cursors: Vec<_> = self.varying().map(|expression| &*expression.display_name).collect();
        let cause = match &cursors[..] {
            [] => "its request does not use `previous`".into(),
            _ => format!("{} is the same again", cursors.join(" and ")),
        };
        format!(
            "round {round} would send the same request as round {earlier}, so the paging would never end: {cause}; \
             if it asks again on purpose, add `poll: true` to its `repeat`"
        )
    }

    /// The expressions of the request that can differ from round to round.
    fn varying(&self) -> impl Iterator<Item = &Expression> {
        let varies =
            |found: &Use<'_>| reads_reply(found) || matches!(found.name, Name::Iteration | Name::Index);
        request_of(&self.step).into_iter().filter(move |expression| expression.uses().iter().any(varies))
    }
}

fn digest(values: &[Value]) -> u64 {
    let mut hasher = DefaultHasher::new();
    for value in values {
        value.to_string().hash(&mut hasher);
    }
    hasher.finish()
}

/// The expressions that say what a round asks for. Its idempotency key does not.
fn request_of(step: &StepDefinition) -> Vec<&Expression> {
    let Some(call) = step.action.connector_call() else { return step.action.expressions() };
    let parts =
        call.request_parts().into_iter().filter(|part| !matches!(part, RequestPart::IdempotencyKey(_)));
    parts.flat_map(RequestPart::expressions).collect()
}

fn reads_reply(found: &Use<'_>) -> bool {
    matches!(found.name, Name::Previous | Name::Round)
}

fn last_field<'a>(found: &'a Use<'_>) -> &'a str {
    found.full_path.last().and_then(Option::as_deref).unwrap_or_default()
}

fn is_named_as_cursor(found: &Use<'_>) -> bool {
    const WORDS: [&str; 8] = ["next", "cursor", "page", "paging", "after", "offset", "marker", "continu"];
    let mut fields = found.full_path.iter().flatten().map(|field| field.to_ascii_lowercase());
    // `Retry-After` says when to ask, and not for what.
    fields.any(|field| !field.starts_with("retry") && WORDS.iter().any(|word| field.contains(word)))
}
