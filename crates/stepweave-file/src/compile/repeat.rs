//! Builds the loop of a step that has `repeat`, for paging and polling.

use serde::{Deserialize, Serialize};
use stepweave::unstable::compiler::{EndedRound, Next, keep_all_as, loop_deciding};
use stepweave::{Data, Derived, Handle, Needs, Round, Step, StepError};
use stepweave_expr::{Hold, Value, format_size};

use super::StepRef;
use super::paging::{History, PagingCheck};
use crate::headers::retry_after;
use crate::json::Json;
use crate::offload::deferrable_with;
use crate::scope::Scope;
use crate::syntax::Repeat;

/// What a loop carries from round to round. It is journalled, so it is a stored format.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
struct Memo {
    /// The size of the replies that are kept.
    size: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    paging: Option<History>,
}

/// `round` makes the step of one round, from the scope that the round sees.
pub(super) fn repeat<V: Data>(
    step: &StepRef,
    scope: Derived<Scope>,
    round: impl FnOnce(Derived<Scope>) -> Step<V, Json>,
) -> Step<(), Json> {
    let owned = step.clone();
    let paging = PagingCheck::of(step, settings(step));
    let decision = deferrable_with(move |scope: &Scope, (number, value, memo): &(u32, Json, Memo)| {
        decide(&owned, paging.as_ref(), scope, *number, value, memo.clone())
    });
    let rounds = loop_deciding(scope.clone(), move |scope, ended: EndedRound<'_, Json>| {
        let memo = serde_json::from_str(ended.memo).unwrap_or_default();
        decision(&scope, &(ended.number, ended.value.clone(), memo))
    });
    let owned = step.clone();
    let round = |handle: Handle<Round<Json>>| {
        round(
            (scope, handle)
                .map(move |(scope, round)| in_round(&owned, scope, round.number, round.previous.as_ref())),
        )
    };
    if settings(step).keeps_last { rounds.keep_last(round) } else { keep_all_as(rounds, all_replies, round) }
}

fn settings(step: &StepRef) -> &Repeat {
    step.repeat.as_ref().expect("only a `repeat` has rounds")
}

/// The scope of the round with this number.
fn in_round(step: &StepRef, mut scope: Scope, number: u32, previous: Option<&Json>) -> Scope {
    if step.for_each.is_none() {
        scope.index = number as usize;
    }
    scope.with(|extras| {
        extras.iteration = number as usize;
        extras.previous = previous.map(|reply| reply.value.clone()).unwrap_or_default();
        extras.round = previous.map(|reply| reply.head.clone());
    })
}

/// Decides whether another round follows the one with this number, and when.
fn decide(
    step: &StepRef,
    paging: Option<&PagingCheck>,
    scope: &Scope,
    number: u32,
    reply: &Json,
    mut memo: Memo,
) -> Result<Next, StepError> {
    let Repeat { condition, max, has_default_max, every, keeps_last, .. } = settings(step);
    if !keeps_last {
        memo.size = add_to_size(memo.size, &reply.value, scope)?;
    }
    // `while` sees the round that has just ended, with its reply as `previous`.
    let latest = in_round(step, scope.clone(), number, Some(reply));
    if !condition.is_true(&latest).map_err(|error| scope.permanent_error(error))? {
        return Ok(Next::Done);
    }
    let next = number.saturating_add(1);
    let head = reply.head.as_deref();
    let asked_pause = head.and_then(|head| retry_after(&head.headers));
    // A backend that says "not yet" wants the same request again.
    let is_pending = head.is_some_and(|head| head.status == 202) || asked_pause.is_some();
    if let Some(paging) = paging.filter(|_| !is_pending) {
        let history = memo.paging.get_or_insert_default();
        if number == 0 {
            paging.check(history, 0, &in_round(step, scope.clone(), 0, None), None)?;
        }
        let next_round = in_round(step, scope.clone(), next, Some(reply));
        paging.check(history, next, &next_round, Some(&reply.value))?;
    }
    if let Some(max) = max.filter(|&max| next >= max) {
        let advice =
            if *has_default_max { "; set a larger `max` in `repeat`, or `max: unlimited`" } else { "" };
        let message = format!("it reached its `max` of {max} rounds, and `while` is still true{advice}");
        return Err(scope.permanent_error(message));
    }
    let memo = serde_json::to_string(&memo).expect("a memo is numbers");
    Ok(Next::Again { pause: asked_pause.unwrap_or_default().max(*every), memo })
}

/// The list of the replies, with the status and headers of the last.
fn all_replies(replies: Vec<Json>) -> Json {
    let head = replies.last().and_then(|last| last.head.clone());
    let holds = Vec::from_iter(replies.iter().filter_map(|reply| reply.hold.clone()));
    let hold = (!holds.is_empty()).then(|| Hold::new(holds));
    Json { head, hold, ..Value::list(replies.into_iter().map(|reply| reply.value)).into() }
}

/// Adds a reply to the size of those that are kept, unless that would pass the limit.
pub(super) fn add_to_size(size: usize, reply: &Value, scope: &Scope) -> Result<usize, StepError> {
    let size = size.saturating_add(reply.json_size().max(size_of::<Value>()));
    let limit = scope.limits().value_size;
    if size <= limit {
        return Ok(size);
    }
    Err(scope.permanent_error(format!(
        "its replies add up to more than the value-size limit of {}; \
         handle each page in a nested flow, and repeat that with `keep: last`",
        format_size(limit)
    )))
}
