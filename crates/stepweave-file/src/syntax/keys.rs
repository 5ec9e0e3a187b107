//! The keys of a flow file, joined with the connectors' own, for the unknown-key check and the JSON Schema.

use std::sync::LazyLock;

use crate::connector::FailWhen;
use crate::protocols::CONNECTORS;
use crate::reader::{CONDITION, KeySpec, NAMES, Shape, has_key, key};

const RATE: Shape = Shape::Either(&[Shape::Text, Shape::Count]);

pub(crate) const TYPES: &[&str] = &["string", "integer", "number", "boolean", "list", "object", "bytes"];
pub(crate) const WHEN_FULL: &[&str] = &["reject", "wait", "drop_oldest"];
pub(crate) const KEEP: &[&str] = &["all", "last"];

const UNLIMITED: Shape = Shape::Word(&["unlimited"]);
const ATTEMPTS_OR_RETRY: Shape = Shape::Either(&[Shape::Count, UNLIMITED, Shape::Table(RETRY)]);

pub(crate) const FLOW: &[KeySpec] = &[
    key("name", Shape::Text, "The flow's name. The default is the file's name without its extension."),
    key("description", Shape::Text, "What the flow is for."),
    key("route", Shape::Text, "The method and path at which a server offers it: `GET /users/{user_id}`."),
    key("schedule", Shape::Table(super::schedule::KEYS), "When a server runs the flow by itself."),
    key(
        "input",
        Shape::Named(&Shape::Either(&[Shape::Word(TYPES), Shape::Table(INPUT)])),
        "The fields of the input. A missing or undeclared field is refused.",
    ),
    key("key", Shape::Text, "The run's key, in place of the request's Idempotency-Key header."),
    key("caller", Shape::Text, "Whose key it is. Without it, a key is one run, whoever sends it."),
    key(
        "deadline",
        Shape::Duration,
        "The time limit for a stretch of work. A `wait` does not count. The default is 30s.",
    ),
    key(
        "expires",
        Shape::Duration,
        "The time limit for the run's whole life, with its waits. By default, none.",
    ),
    key(
        "jwt",
        Shape::Table(super::jwt::JWT),
        "The request needs a valid bearer token, whose claims are `request.claims`.",
    ),
    key("sequential", Shape::Flag, "Each step also waits for the one listed above it."),
    key(
        "pools",
        Shape::Named(&Shape::Table(POOL)),
        "Limits on calls at once. One name is one pool in all files.",
    ),
    key(
        "breakers",
        Shape::Named(&Shape::Table(BREAKER)),
        "Circuit breakers. One name is one breaker in all files.",
    ),
    key(
        "services",
        Shape::Either(&[Shape::Text, Shape::Named(&Shape::Table(SERVICE))]),
        "Backends and their defaults, or the path of a file of them. One name is one service in all files.",
    ),
    key("forward_headers", NAMES, "The request's headers that HTTP steps pass on. By default, none."),
    key("background", Shape::Flag, "A server answers 202 at once, and runs the flow afterwards."),
    key("response", Shape::Table(RESPONSE), "The status and headers of a server's successful answer."),
    key(
        "steps",
        Shape::Named(&Shape::Step),
        "The steps. Each starts as soon as those that it names have ended.",
    ),
    key("on_failure", Shape::Named(&Shape::Step), "Steps that run once the run has failed and been undone."),
    key(
        "output",
        Shape::Any,
        "The result. A served file must have one. Otherwise the default is an object of every step's value.",
    ),
];

pub(crate) const INPUT: &[KeySpec] = &[
    key("type", Shape::Word(TYPES), "The field's type."),
    key("default", Shape::Any, "Its value when it is not given."),
    key("optional", Shape::Flag, "It may be left out, and is then null."),
    key("description", Shape::Text, "What the field means."),
];

pub(crate) const POOL: &[KeySpec] = &[
    key("limit", Shape::Count, "How many calls may run at once."),
    key("queue", Shape::Count, "How many more may wait."),
    key("when_full", Shape::Word(WHEN_FULL), "What happens when the queue is full. The default is reject."),
    key("rate", RATE, "How often calls may start: `100/s`, `5/min`."),
];

pub(crate) const BREAKER: &[KeySpec] = &[
    key(
        "failure_rate",
        Shape::Either(&[Shape::Text, Shape::Number]),
        "The share of failures that opens it: `50%`.",
    ),
    key("min_calls", Shape::Count, "It stays closed until the window holds this many calls."),
    key(
        "window",
        Shape::Either(&[Shape::Duration, Shape::Count]),
        "The calls that count: a time, or a number.",
    ),
    key("open_for", Shape::Duration, "How long it refuses calls before it probes."),
    key("probes", Shape::Count, "How many calls it lets through to see whether the backend has recovered."),
];

pub(crate) const SERVICE: &[KeySpec] = &[
    key("url", Shape::Text, "Where the service is. Each call adds its path to this."),
    key("description", Shape::Text, "What the service is for."),
    key("auth", Shape::Table(super::auth::AUTH), "How its calls log in. All runs share the credentials."),
    key("headers", Shape::Named(&Shape::Any), "Headers for every call. A call's own replace them by name."),
    key(
        "timeout",
        Shape::Duration,
        "The time limit of a step, of each round, and of each attempt of an undo.",
    ),
    key("retry", ATTEMPTS_OR_RETRY, "The retry of its reads, and of its writes too if it is `idempotent`."),
    key("pool", Shape::Either(&[Shape::Text, Shape::Table(POOL)]), "A pool's name, or a pool of its own."),
    key(
        "breaker",
        Shape::Either(&[Shape::Text, Shape::Table(BREAKER)]),
        "A circuit breaker's name, or a breaker of its own.",
    ),
    FailWhen::KEY,
    key("connections", Shape::Count, "For a database, how many connections may be open. The default is 16."),
    key("proto", NAMES, "For gRPC: `.proto` files or descriptor sets. The paths start from this file."),
    key("import_paths", NAMES, "Folders to look in first for what its `.proto` files import."),
    key("idempotent", Shape::Flag, "It applies each idempotency key once, so a write can be sent again."),
];

pub(crate) const RESPONSE: &[KeySpec] = &[
    key(
        "status",
        Shape::Either(&[Shape::Count, Shape::Text]),
        "The default is 200. It may be an expression.",
    ),
    key("headers", Shape::Named(&Shape::Any), "Values may hold expressions."),
];

/// The actions that are no connector's.
const BUILT_IN_ACTIONS: &[KeySpec] = &[
    key("value", Shape::Any, "Works out a value."),
    key("fail", Shape::Either(&[Shape::Text, Shape::Table(FAIL)]), "Fails the run, for a business reason."),
    key("flow", Shape::Text, "Runs another flow file. The path starts from this file."),
    key("call", Shape::Text, "Calls the Rust function that is registered under this name."),
    key(
        "wait",
        Shape::Either(&[Shape::Text, Shape::Table(WAIT)]),
        "Waits for a time, as in `15m`, until a time, or for a signal.",
    ),
    key("signal", Shape::Table(SIGNAL), "Sends a signal to the stored run that has this key."),
    key("return", Shape::Any, "Ends the flow in success, with this output. The remaining steps are skipped."),
];

pub(crate) const WAIT: &[KeySpec] = &[
    key("until", Shape::Text, "The time at which the wait ends: `2026-03-01T09:00:00Z`."),
    key("signal", Shape::Text, "The name of a signal, whose value becomes the step's. It needs a `timeout`."),
];

pub(crate) const SIGNAL: &[KeySpec] = &[
    key("flow", Shape::Text, "The name of the flow that waits."),
    key("key", Shape::Any, "The key of its run."),
    key("caller", Shape::Any, "Whose key it is, if that flow has a `caller`."),
    key("name", Shape::Text, "The name that its `wait` gives the signal."),
];

const REMIND_ONLY: &[KeySpec] = &[
    key("every", Shape::Duration, "The time before the first reminder, and between reminders."),
    key("max", Shape::Count, "How many reminders there are at most. By default, as many as fit."),
];

pub(crate) const WITH: &[KeySpec] =
    &[key("with", Shape::Any, "The input of the `flow` or `call`, or the value of the `signal`.")];

pub(crate) const FAIL: &[KeySpec] =
    &[key("message", Shape::Text, "Why the run fails."), key("status", Shape::Count, "The default is 422.")];

/// The policies that both a step and an undo can have.
const TIMEOUT_AND_RETRY: &[KeySpec] = &[
    key("timeout", Shape::Duration, "The time limit, with every attempt and pause: `300ms`."),
    key(
        "retry",
        ATTEMPTS_OR_RETRY,
        "How many attempts, counting the first. It also allows a write to be sent again after a crash.",
    ),
];

const STEP_ONLY: &[KeySpec] = &[
    key("description", Shape::Text, "What the step is for."),
    key("after", NAMES, "Steps to wait for, whose values it does not use."),
    key("when", CONDITION, "The step is skipped unless this is true."),
    key(
        "hedge",
        Shape::Duration,
        "For reads: a second call if the first is this slow. The first success wins.",
    ),
    key(
        "cache",
        Shape::Either(&[Shape::Duration, Shape::Table(super::cache::CACHE)]),
        "For reads: keeps the reply this long, and makes equal calls in flight one.",
    ),
    key("fallback", Shape::Any, "The value if the step fails. It can use `error`."),
    key("optional", Shape::Flag, "If the step fails, its value is null and the run goes on."),
    key("pool", Shape::Text, "The pool that its calls take a slot in."),
    key("breaker", Shape::Text, "The circuit breaker that guards its calls."),
    key(
        "for_each",
        Shape::Any,
        "Runs the step for each `item` of this list. The value is a list in the same order.",
    ),
    key("concurrency", Shape::Count, "How many items run at once. The default is 16."),
    key("max_failures", Shape::Count, "How many items may degrade before the step fails."),
    key("repeat", Shape::Table(REPEAT), "Runs the action again and again, for paging and polling."),
    key("remind", Shape::Remind, "An action that runs at intervals while the step waits."),
    key(
        "read_only",
        Shape::Flag,
        "A `post`, a `sql` or a `call` that changes nothing, so it can be repeated and hedged.",
    ),
    key("commit", Shape::Flag, "The point of no return: once it has succeeded, nothing is undone."),
    key("undo", Shape::Undo, "Reverses the step if the run fails. It can use `result` and `key`."),
];

pub(crate) const RETRY: &[KeySpec] = &[
    key(
        "attempts",
        Shape::Either(&[Shape::Count, UNLIMITED]),
        "How many attempts, counting the first. The default is 3, and for an undo `unlimited`.",
    ),
    key("backoff", Shape::Duration, "The longest first pause; later ones double. The default is 100ms."),
    key("max_backoff", Shape::Duration, "The longest pause. The default is 10s."),
    key("attempt_timeout", Shape::Duration, "The time limit for each attempt."),
    key("budget", RATE, "How many retries all runs of this step may make between them: `10/s`."),
    key("when", CONDITION, "Which errors are retried. It can use `error`."),
];

pub(crate) const REPEAT: &[KeySpec] = &[
    key(
        "while",
        CONDITION,
        "Checked after each reply, which is `previous`; `info.STEP` has its status and headers.",
    ),
    key(
        "max",
        Shape::Either(&[Shape::Count, UNLIMITED]),
        "The step fails if it would take more rounds than this. The default is 1000, or `unlimited` with `keep: last`.",
    ),
    key("every", Shape::Duration, "The pause between rounds. A reply's `Retry-After` can lengthen it."),
    key(
        "keep",
        Shape::Word(KEEP),
        "With `last`, the value is the last round's alone, and memory stays flat.",
    ),
    key("poll", Shape::Flag, "The step sends the same request again on purpose, so that is no error."),
];

/// The keys that name an action. A step or an undo has exactly one.
pub(crate) static ACTIONS: LazyLock<Vec<KeySpec>> =
    LazyLock::new(|| merged(CONNECTORS.iter().map(|connector| connector.actions).chain([BUILT_IN_ACTIONS])));

/// The keys that go with only some actions.
pub(crate) static ACTION_OPTIONS: LazyLock<Vec<KeySpec>> =
    LazyLock::new(|| merged(CONNECTORS.iter().map(|connector| connector.options).chain([WITH])));

pub(crate) static UNDO: LazyLock<Vec<KeySpec>> =
    LazyLock::new(|| merged([&ACTIONS[..], &ACTION_OPTIONS[..], TIMEOUT_AND_RETRY]));

pub(crate) static STEP: LazyLock<Vec<KeySpec>> = LazyLock::new(|| merged([&UNDO[..], STEP_ONLY]));

pub(crate) static REMIND: LazyLock<Vec<KeySpec>> = LazyLock::new(|| {
    let of_step = STEP_ONLY.iter().filter(|key| ["pool", "breaker", "read_only"].contains(&key.name));
    merged([REMIND_ONLY, &UNDO[..], &of_step.copied().collect::<Vec<_>>()[..]])
});

/// Joins tables. A key that several connectors have is listed once, as the first describes it.
fn merged<'a>(tables: impl IntoIterator<Item = &'a [KeySpec]>) -> Vec<KeySpec> {
    let mut keys = Vec::new();
    for key in tables.into_iter().flatten() {
        if !has_key(&keys, key.name) {
            keys.push(*key);
        }
    }
    keys
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_two_kinds_of_step_have_the_same_action_key() {
        let of_connectors: usize = CONNECTORS.iter().map(|connector| connector.actions.len()).sum();
        assert_eq!(ACTIONS.len(), of_connectors + BUILT_IN_ACTIONS.len());
    }
}
