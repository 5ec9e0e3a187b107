//! A flow described for people: as a table of its policies, and as a graph.

use std::fmt::Write;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use humantime::format_duration;
use stepweave_expr::{Template, Value};

use crate::connector::{Call, CallEffect, FailWhen};
use crate::syntax::{Action, Definition, StepDefinition, Wait, auth_kind, describe_name};

/// Describes a file that has no errors.
pub struct Outline {
    pub(super) file: Arc<Definition>,
    pub(super) worst_case: Duration,
}

impl Outline {
    /// The flow's name, route and time, and on a second line its description.
    pub fn heading(&self) -> String {
        let file = &self.file;
        let mut heading = file.name.clone();
        match (&file.route, file.background) {
            (Some(route), true) => heading += &format!(" ({route}, in the background)"),
            (Some(route), false) => heading += &format!(" ({route})"),
            (None, true) => heading += " (in the background)",
            (None, false) => {}
        }
        let deadline = format_duration(file.deadline_or_default());
        heading += &format!(": deadline {deadline}, longest path {}", format_duration(self.worst_case));
        if file.waits() {
            heading += " between waits";
        }
        if let Some(expires) = file.expires {
            heading += &format!(", expires after {}", format_duration(expires.value));
        }
        if let Some(description) = &file.description {
            heading += &format!("\n{}", description.trim_end());
        }
        if let Some(schedule) = &file.schedule {
            heading += &format!("\nschedule: {}", schedule.describe());
        }
        if file.jwt.is_some() {
            heading += "\njwt: a request needs a valid bearer token";
        }
        for (field, template) in [("key", &file.key), ("caller", &file.caller)] {
            if let Some(template) = template {
                let names: Vec<_> =
                    template.expressions().into_iter().map(|found| &*found.display_name).collect();
                heading += &format!("\n{field}: {}", names.join(", "));
            }
        }
        heading
    }

    /// If the flow has a schedule, a line with its next three ticks after `now`.
    pub fn next_ticks(&self, now: SystemTime) -> Option<String> {
        let timing = &self.file.schedule.as_ref()?.timing;
        let ticks = comma_list(timing.ticks_after(now).take(3).map(|tick| timing.show(tick)));
        Some(format!("{} runs next at {ticks} ({timing})", self.file.name))
    }

    /// The headings, and then a row for each step.
    pub fn policy_table(&self) -> Vec<[String; 6]> {
        let headings = ["step", "required", "waits for", "limit", "on failure", "undo"].map(String::from);
        let rows = self.file.steps.iter().map(|step| {
            let needs = step.needs.iter().map(|need| self.file.steps[need.value].name.to_string());
            let required = match (step.on_failure, step.fallback.is_some(), step.when.is_some()) {
                (true, ..) => "on_failure",
                (_, _, true) if matches!(step.action, Action::Return(_)) => "may return",
                _ if matches!(step.action, Action::Return(_)) => "returns",
                (_, true, _) => "no",
                (_, _, true) => "unless skipped",
                _ => "yes",
            };
            let undo = step.undo.as_ref().map(|undo| action_label(&undo.action));
            let undo = undo.or(step.commit.then(|| "point of no return".into()));
            [
                step.name.to_string(),
                required.into(),
                comma_list(needs),
                comma_list(describe_limits(step)),
                failure_plan(step),
                undo.unwrap_or_else(|| "-".into()),
            ]
        });
        std::iter::once(headings).chain(rows).collect()
    }

    /// A Mermaid flowchart.
    pub fn mermaid(&self) -> String {
        let steps = &self.file.steps;
        let mut chart = String::from("flowchart TD\n");
        let node = |(index, step): (usize, &StepDefinition)| {
            let notes = [
                Some(action_label(&step.action)),
                step.for_each.as_ref().map(|_| "for each".into()),
                step.repeat.as_ref().map(|_| "repeat".into()),
                step.timeout.map(|timeout| format_duration(timeout.value).to_string()),
                cache_label(step),
                auth_label(step),
                step.remind.as_ref().map(|_| "remind".into()),
                fail_when(step).map(|_| "fail_when".into()),
                step.undo.as_ref().map(|_| "undo".into()),
                step.commit.then(|| "commit".into()),
            ];
            let (open, close) = if step.when.is_some() { ("{{", "}}") } else { ("[", "]") };
            let class = if step.fallback.is_some() { ":::optional" } else { "" };
            let notes = escape_mermaid(&comma_list(notes.into_iter().flatten()));
            format!("    s{index}{open}\"{}<br/>{notes}\"{close}{class}\n", escape_mermaid(&step.name))
        };
        if let Some(schedule) = &self.file.schedule {
            let label = escape_mermaid(&schedule.timing.to_string().replace('`', ""));
            let _ = writeln!(chart, "    schedule([\"{label}\"])");
            for (index, _) in
                self.file.main_steps().iter().enumerate().filter(|(_, step)| step.needs.is_empty())
            {
                let _ = writeln!(chart, "    schedule -.-> s{index}");
            }
        }
        let main = self.file.main_steps().len();
        chart.extend(steps.iter().enumerate().take(main).map(node));
        if main < steps.len() {
            chart.push_str("    subgraph on_failure\n");
            chart.extend(steps.iter().enumerate().skip(main).map(|step| format!("    {}", node(step))));
            chart.push_str("    end\n");
        }
        for (index, step) in steps.iter().enumerate() {
            for need in step.needs.iter().filter(|need| steps[need.value].on_failure == step.on_failure) {
                let _ = writeln!(chart, "    s{} --> s{index}", need.value);
            }
        }
        chart + "    classDef optional stroke-dasharray: 5 5\n"
    }
}

fn fail_when(step: &StepDefinition) -> Option<&FailWhen> {
    step.action.connector_call()?.definition().fail_when()
}

fn cache_label(step: &StepDefinition) -> Option<String> {
    step.cache.as_ref().map(|cache| format!("cache {}", format_duration(cache.ttl)))
}

fn auth_label(step: &StepDefinition) -> Option<String> {
    auth_kind(step.action.connector_call()?.service()?).map(|kind| format!("auth {}", kind.key))
}

fn call_label(call: &Call) -> String {
    let is_read_only = !call.is_write() && call.definition().effect() != CallEffect::Read;
    let service = call.service().map(|service| &*service.name);
    let words = [is_read_only.then_some("read-only"), Some(call.definition().verb()), service];
    words.into_iter().flatten().collect::<Vec<_>>().join(" ")
}

fn action_label(action: &Action) -> String {
    match action {
        Action::Connector(call) => call_label(call),
        Action::Value(_) => "value".into(),
        Action::Fail { status, .. } => format!("fail {status}"),
        Action::Flow(nested) => format!("flow {}", nested.path.value),
        Action::Function { name, .. } => format!("call {}", name.value),
        Action::Wait(Wait::Time(time)) => format!("wait {}", format_duration(*time)),
        Action::Wait(Wait::ComputedTime(_)) => "wait".into(),
        Action::Wait(Wait::Until(_)) => "wait until".into(),
        Action::Wait(Wait::Signal(name)) => format!("wait for {}", describe_name(name)),
        Action::Signal(signal) => format!("signal {} to {}", describe_name(&signal.name), signal.flow.value),
        Action::Return(_) => "return".into(),
    }
}

/// A phrase for each of a step's limits, such as `300ms an attempt`.
pub(crate) fn describe_limits(step: &StepDefinition) -> Vec<String> {
    let each = if step.for_each.is_some() { " an item" } else { "" };
    let attempt = step.retry.as_ref().and_then(|retry| retry.attempt_timeout);
    let limits = [
        matches!(step.action, Action::Wait(_)).then(|| action_label(&step.action)),
        step.timeout.map(|timeout| format!("{}{each}", format_duration(timeout.value))),
        step.round_timeout.map(|timeout| format!("{} a round", format_duration(timeout))),
        attempt.map(|attempt| format!("{} an attempt", format_duration(attempt))),
        step.for_each
            .as_ref()
            .and_then(|for_each| for_each.concurrency)
            .map(|items| format!("{items} at once")),
        step.repeat
            .as_ref()
            .map(|repeat| repeat.max.map_or("unlimited rounds".into(), |max| format!("{max} rounds"))),
        step.repeat.as_ref().filter(|repeat| repeat.keeps_last).map(|_| "keeps the last".into()),
        step.remind.as_ref().map(|reminder| {
            let times = reminder.max.map(|max| format!(" up to {max} times")).unwrap_or_default();
            format!("remind every {}{times}", format_duration(reminder.every.value))
        }),
        step.pool.as_ref().map(|pool| format!("pool {}", pool.value)),
        step.breaker.as_ref().map(|breaker| format!("breaker {}", breaker.value)),
        cache_label(step),
        auth_label(step),
    ];
    limits.into_iter().flatten().collect()
}

/// Says what happens when a step fails.
fn failure_plan(step: &StepDefinition) -> String {
    let last = match &step.fallback {
        Some(Template::Constant(Value::Null)) => "go on with null",
        Some(_) => "go on with the fallback",
        None if step.on_failure => "log it",
        None => "fail the run",
    };
    let last = match step.cache.as_ref().filter(|cache| !cache.stale.is_zero()) {
        Some(cache) => &format!("a value up to {} stale, or else {last}", format_duration(cache.stale)),
        None => last,
    };
    let first = step.retry.as_ref().map(|retry| {
        if retry.is_unlimited() {
            "attempts until its timeout".into()
        } else {
            format!("{} attempts", retry.attempts)
        }
    });
    let first = first.or(step.hedge.map(|delay| format!("hedge at {}", format_duration(delay.value))));
    let plan = first.map_or(last.into(), |first| format!("{first}, then {last}"));
    match fail_when(step) {
        Some(rule) => format!("{plan}; also when {}", rule.condition.display_name()),
        None => plan,
    }
}

fn comma_list(parts: impl IntoIterator<Item = String>) -> String {
    let parts: Vec<_> = parts.into_iter().collect();
    if parts.is_empty() { "-".into() } else { parts.join(", ") }
}

/// Mermaid reads HTML and Markdown in labels, and has entity codes of its own.
fn escape_mermaid(text: &str) -> String {
    let mut escaped = String::new();
    for character in text.chars() {
        if character.is_alphanumeric() || " -_.,/".contains(character) {
            escaped.push(character);
        } else {
            escaped += &format!("#{};", u32::from(character));
        }
    }
    escaped
}
