//! Compares a run with what a test expects of it.

use std::time::Duration;

use humantime::format_duration;
use indexmap::IndexSet;
use stepweave::Run;
use stepweave_expr::{Span, Value};

use crate::connector::{MockTarget, RecordedCall, Role};
use crate::failure::error_value;
use crate::json::Json;
use crate::reader::Spanned;
use crate::syntax::InputError;

/// The status of an input that is refused, as `run --inputs` gives it.
pub(super) const INVALID: &str = "invalid";

#[derive(Default)]
pub(super) struct Expectation {
    pub status: Option<Spanned<&'static str>>,
    pub output: Option<Spanned<Value>>,
    pub error: Option<Spanned<Value>>,
    pub outcomes: Vec<(String, Spanned<&'static str>)>,
    pub calls: Vec<(MockTarget, Spanned<ExpectedCalls>)>,
    pub elapsed: Option<Spanned<Duration>>,
    pub within: Option<Spanned<Duration>>,
}

pub(super) enum ExpectedCalls {
    Count(usize),
    /// For each call, the fields that it must have.
    Each(Vec<Spanned<Value>>),
}

/// Each way in which a run is not as expected, with the span of the expectation.
type Mismatches = Vec<(Span, String)>;

impl Expectation {
    pub fn is_empty(&self) -> bool {
        self.status.is_none() && self.error.is_none() && !self.needs_a_run()
    }

    /// Whether the test expects anything that a refused input cannot have.
    pub fn needs_a_run(&self) -> bool {
        let is_timed = self.elapsed.is_some() || self.within.is_some();
        self.output.is_some() || is_timed || !self.outcomes.is_empty() || !self.calls.is_empty()
    }

    pub fn expects_invalid_input(&self) -> bool {
        self.status.is_some_and(|status| status.value == INVALID)
    }

    pub fn mismatches_of_invalid_input(&self, case: Span, error: &InputError) -> Mismatches {
        let mut mismatches = Mismatches::new();
        if !self.expects_invalid_input() {
            mismatches.push((case, format!("the status is {INVALID}: {error}")));
        } else if let Some(expected) = &self.error {
            check_fields(
                "error",
                expected,
                &Value::object([("message", error.to_string().into())]),
                &mut mismatches,
            );
        }
        mismatches
    }

    pub fn mismatches(&self, case: Span, run: &Run<Json>, calls: &[RecordedCall]) -> Mismatches {
        let unmocked: IndexSet<_> =
            calls.iter().filter(|call| !call.was_mocked).map(|call| &call.target).collect();
        if !unmocked.is_empty() {
            return unmocked
                .iter()
                .map(|target| (case, format!("`{target}` was called, but it has no mock")))
                .collect();
        }
        let mut mismatches = Mismatches::new();
        self.check_result(case, run, &mut mismatches);
        let report = run.report();
        for (step, expected) in &self.outcomes {
            match report.step(step).map(|step| (step.outcome.as_str(), &step.error)) {
                Some((outcome, _)) if outcome == expected.value => {}
                Some((outcome, error)) => {
                    let reason =
                        error.as_ref().map(|error| format!(": {}", error.message)).unwrap_or_default();
                    mismatches.push((expected.span, format!("the outcome of `{step}` is {outcome}{reason}")));
                }
                None if expected.value == "not_started" => {}
                None => mismatches.push((expected.span, format!("`{step}` never started"))),
            }
        }
        for (target, expected) in &self.calls {
            check_calls(target, expected, calls, &mut mismatches);
        }
        let wrong_time = self.elapsed.filter(|expected| expected.value != report.elapsed);
        let exceeded_limit = self.within.filter(|limit| limit.value < report.elapsed);
        for limit in [wrong_time, exceeded_limit].into_iter().flatten() {
            mismatches.push((limit.span, format!("the run took {}", format_duration(report.elapsed))));
        }
        mismatches
    }

    fn check_result(&self, case: Span, run: &Run<Json>, mismatches: &mut Mismatches) {
        let status = run.status().as_str();
        let first_error = run.report().steps.iter().find_map(|step| Some((&step.name, step.error.as_ref()?)));
        let actual = match (run.result(), first_error) {
            (Err(error), _) => format!("the status is {status}: {error}"),
            (Ok(_), Some((step, error))) => {
                format!("the status is {status}, as `{step}` failed: {}", error.message)
            }
            (Ok(_), None) => format!("the status is {status}"),
        };
        match (run.result(), &self.status, &self.output, &self.error) {
            (_, Some(expected), ..) if expected.value != status => mismatches.push((expected.span, actual)),
            (Ok(_), _, _, Some(expected)) | (Err(_), _, Some(expected), _) => {
                mismatches.push((expected.span, actual))
            }
            // A failure passes only where it is asked for.
            (Err(_), None, _, None) => mismatches.push((case, actual)),
            (Ok(output), _, Some(expected), _) => {
                if let Some(mismatch) = difference("output", &expected.value, Some(&output.value)) {
                    mismatches.push((expected.span, mismatch));
                }
            }
            (Err(error), _, _, Some(expected)) => {
                check_fields("error", expected, &error_value(error.step(), error.cause()), mismatches);
            }
            _ => {}
        }
    }
}

fn check_calls(
    target: &MockTarget,
    expected: &Spanned<ExpectedCalls>,
    calls: &[RecordedCall],
    mismatches: &mut Mismatches,
) {
    let made: Vec<_> = calls.iter().filter(|call| target.covers(&call.target)).collect();
    let (count, each) = match &expected.value {
        ExpectedCalls::Count(count) => (*count, &[][..]),
        ExpectedCalls::Each(each) => (each.len(), &each[..]),
    };
    if made.len() != count {
        let times = if made.len() == 1 { "once".into() } else { format!("{} times", made.len()) };
        return mismatches.push((expected.span, format!("`{target}` was called {times}, not {count}")));
    }
    for (expected, call) in each.iter().zip(made) {
        check_fields("call", expected, &call.sent, mismatches);
    }
}

/// Compares only the fields that the test gives, and of `headers` only the ones that it gives. A `message` need
/// only contain the expected text, and a `step` may leave out its numbers.
fn check_fields(name: &str, expected: &Spanned<Value>, actual: &Value, mismatches: &mut Mismatches) {
    let Value::Object(parts) = &expected.value else { return };
    for (part, wanted) in parts.iter() {
        let (path, found) = (format!("{name}.{part}"), actual.field(part));
        let mismatch = match (&**part, wanted, found) {
            ("message", Value::Text(text), Some(Value::Text(message))) if message.contains(&**text) => None,
            ("step", Value::Text(wanted), Some(Value::Text(path))) if names_step(wanted, path) => None,
            ("headers", Value::Object(headers), Some(sent)) => headers.iter().find_map(|(header, wanted)| {
                let wanted = if wanted.is_null() { Value::Null } else { wanted.to_text().as_ref().into() };
                let sent = sent.field(&header.to_lowercase()).unwrap_or(&Value::Null);
                difference(&format!("{path}.{header}"), &wanted, Some(sent))
            }),
            _ => difference(&path, wanted, found),
        };
        if let Some(mismatch) = mismatch {
            mismatches.push((expected.span, mismatch));
        }
    }
}

/// Whether `wanted` names the step at `path`, or a loop or a fan-out that it is in.
fn names_step(wanted: &str, path: &str) -> bool {
    let target = |path: &str| MockTarget { path: path.into(), role: Role::Work };
    let is_numbered = |rest: &str| rest.split('/').next().is_some_and(|part| part.parse::<usize>().is_ok());
    let around =
        path.match_indices('/').filter(|&(at, _)| is_numbered(&path[at + 1..])).map(|(at, _)| &path[..at]);
    around.chain([path]).any(|path| target(wanted).covers(&target(path)))
}

/// Describes the first difference between two values, if there is one.
fn difference(path: &str, expected: &Value, actual: Option<&Value>) -> Option<String> {
    match (expected, actual) {
        (_, None) => Some(format!("`{path}` is missing")),
        (_, Some(actual)) if expected == actual => None,
        // A test file writes bytes as JSON does.
        (Value::Text(base64), Some(bytes @ Value::Bytes(_))) if **base64 == *bytes.to_text() => None,
        (Value::Object(wanted), Some(Value::Object(found))) => {
            let extra = || found.iter().find(|(key, _)| !wanted.contains_key(*key));
            let differing = wanted
                .iter()
                .find_map(|(key, wanted)| difference(&format!("{path}.{key}"), wanted, found.get(key)));
            differing.or_else(|| {
                extra().map(|(key, value)| format!("`{path}.{key}` is not expected, but it is {value:.300}"))
            })
        }
        (Value::List(wanted), Some(Value::List(found))) if wanted.len() == found.len() => wanted
            .iter()
            .enumerate()
            .find_map(|(index, wanted)| difference(&format!("{path}[{index}]"), wanted, found.get(index))),
        (_, Some(actual)) => Some(format!("`{path}` is {actual:.300}, not {expected:.300}")),
    }
}
