//! Reads a test file.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use http::{HeaderMap, HeaderValue};
use indexmap::IndexSet;
use stepweave_expr::{ERROR_KINDS, OUTCOMES, Span, Value, suggest};

use super::expect::{Expectation, ExpectedCalls, INVALID};
use super::request::TestRequest;
use super::{Case, Suite};
use crate::compile::SIGNAL_FIELDS;
use crate::connector::{MockAnswer, MockReply, MockTarget, Role};
use crate::limits::Limits;
use crate::problem::Problem;
use crate::protocols::CONNECTORS;
use crate::reader::{Reader, Spanned, Table};
use crate::source::Source;
use crate::syntax::{Action, Definition, FileSet, StepDefinition};
use crate::yaml::{self, Entry, NodeKind};

/// A `HeaderMap` panics if it grows without bound.
const MAX_HEADERS: usize = 1000;

/// A test starts at 2026-01-01T00:00:00Z unless it says otherwise, so that it means the same on every day.
const DEFAULT_START: Duration = Duration::from_secs(1_767_225_600);

const SETUP: [&str; 9] =
    ["env", "input", "run", "headers", "body", "claims", "mocks", "signals", "started_at"];
const ANSWER: [&str; 9] = ["reply", "status", "code", "count", "headers", "delay", "error", "lost", "hang"];
const EXPECT: [&str; 7] = ["status", "output", "error", "outcomes", "calls", "elapsed", "within"];
const ERROR: [&str; 6] = ["step", "kind", "message", "status", "code", "body"];
const STATUSES: &[&str] = &["succeeded", "degraded", "failed", "stuck", INVALID];

pub(super) fn suite(path: &Path, limits: &Limits, problems: &mut Vec<Problem>) -> Option<Suite> {
    let unreadable = |reason| {
        problems.push(Problem::without_location(format!("cannot read {}: {reason}", path.display())))
    };
    let source = Arc::new(Source::read(path, limits.file_size).map_err(unreadable).ok()?);
    let root = yaml::parse(&source, limits.file_size, problems)?;
    let mut reader = Reader::new(&source, problems);
    let top = if let NodeKind::Map(entries) = &root.kind { Table(entries) } else { Table::default() };
    reader.refuse_unknown(top.0, "the file", ["flow", "tests"].into_iter().chain(SETUP));
    let mut files = FileSet::new(limits);
    let flow = files.open(
        &reader.text(top.get("flow")).map_or_else(|| flow_beside(path), |flow| path.with_file_name(flow)),
    );
    reader.problems.append(&mut files.problems);
    let flow = flow?;
    let tests = reader.entries(top.get("tests"));
    if tests.is_empty() {
        reader.error(
            top.get("tests").map_or(Span::default(), |tests| tests.key_span),
            "the file has no `tests`",
        );
    }
    let cases = tests.iter().map(|test| reader.case(test, top, &flow)).collect();
    Some(Suite { source, flows: files.flows, limits: *limits, cases })
}

/// What a test can expect of a call: the fields of any connector's request, a signal's, and a function's `with`.
fn call_fields() -> Vec<&'static str> {
    let of_connectors = CONNECTORS.iter().flat_map(|connector| connector.mock_fields).copied();
    let fields: IndexSet<_> = of_connectors.chain(SIGNAL_FIELDS).collect();
    fields.into_iter().collect()
}

/// The flow that a test file is named after: `order.yaml` for `order.test.yaml`.
fn flow_beside(test: &Path) -> PathBuf {
    let flow = |extension| test.with_extension("").with_extension(extension);
    ["yaml", "yml", "json"].map(flow).into_iter().find(|flow| flow.exists()).unwrap_or_else(|| flow("yaml"))
}

/// What a number in a step's path stands for.
struct Numbering {
    /// `item` or `round`.
    unit: &'static str,
    /// How many there can be, if the file says.
    count: Option<usize>,
}

/// The numbers that can follow a step's name in a path: that of its item, and then that of its round.
fn numbering(step: &StepDefinition) -> Vec<Numbering> {
    let mut levels = Vec::new();
    if let Some(for_each) = &step.for_each {
        levels.push(Numbering { unit: "item", count: for_each.count() });
    }
    if let Some(repeat) = &step.repeat {
        levels.push(Numbering { unit: "round", count: repeat.max.map(|max| max as usize) });
    }
    levels
}

impl Reader<'_> {
    /// Reads one test. What the file sets up in `shared` holds for every test that does not say otherwise.
    fn case(&mut self, entry: &Entry, shared: Table<'_>, flow: &Definition) -> Case {
        let own = self.table(entry, SETUP.into_iter().chain(["expect"]));
        let mut both = |key| [shared, own].map(|table| self.entries(table.get(key))).concat();
        let env = both("env");
        let input = both("input");
        let run = both("run");
        let headers = both("headers");
        let claims = both("claims");
        let mocks = both("mocks");
        let signals = both("signals");
        let started_at = own.get("started_at").or(shared.get("started_at"));
        let started_at = self.time_of_run(started_at).unwrap_or(SystemTime::UNIX_EPOCH + DEFAULT_START);
        let problems_before = self.problems.len();
        let expectation = own.get("expect").map(|expect| self.expectation(expect, flow)).unwrap_or_default();
        if expectation.is_empty() && self.problems.len() == problems_before {
            self.error(entry.key_span, "this test expects nothing")
                .help("add `expect: {status: succeeded}`, at the least");
        } else if expectation.expects_invalid_input() && expectation.needs_a_run() {
            self.error(entry.key_span, "nothing runs when the input is invalid")
                .help("besides `status: invalid`, expect only `error: {message: …}`");
        }
        let item_mocks = (self.entries(own.get("mocks")).iter())
            .map(|mock| Spanned { value: self.call_target(mock, flow), span: mock.key_span })
            .filter(|mock| mock.value.names_an_item())
            .collect();
        Case {
            name: entry.key.to_string(),
            span: entry.key_span,
            env: env
                .iter()
                .filter_map(|entry| Some((Arc::clone(&entry.key), self.text(Some(entry))?.into())))
                .collect(),
            input: match &flow.schedule {
                Some(schedule) if own.get("input").or(shared.get("input")).is_none() => {
                    schedule.input.value.clone()
                }
                _ => Value::object(input.iter().map(|entry| (Arc::clone(&entry.key), entry.node.to_value()))),
            },
            tick: self.tick(&run, started_at),
            request: TestRequest {
                headers: self.constant_headers(&headers),
                body: own
                    .get("body")
                    .or(shared.get("body"))
                    .map(|body| body.node.to_value())
                    .unwrap_or_default(),
                claims: Value::object(
                    claims.iter().map(|entry| (Arc::clone(&entry.key), entry.node.to_value())),
                ),
            },
            started_at,
            signals: self.timed_signals(&signals, flow),
            script: mocks.iter().map(|mock| (self.call_target(mock, flow), self.answers(mock))).collect(),
            item_mocks,
            expectation,
        }
    }

    fn constant_headers(&mut self, entries: &[Entry]) -> HeaderMap {
        let mut headers = HeaderMap::new();
        for entry in entries.iter().take(MAX_HEADERS) {
            let Some(name) = self.header_name(&entry.key, entry.key_span) else { continue };
            headers.remove(&name);
            for one in Self::several(Some(entry)) {
                let value = self.setting(Some(&one), "one line of text", |node| {
                    HeaderValue::from_bytes(node.text()?.as_bytes()).ok()
                });
                if let Some(value) = value {
                    headers.append(&name, value.value);
                }
            }
        }
        headers
    }

    /// Reads the key of a mock or of an expected count, which must name a step that makes a call.
    fn call_target(&mut self, entry: &Entry, flow: &Definition) -> MockTarget {
        let (target, action) = self.step_target(entry, flow);
        let help = match action {
            Some(Action::Wait(_)) => "send its signal under `signals`; its reminders are named `remind STEP`",
            Some(Action::Value(_) | Action::Fail { .. } | Action::Flow(_) | Action::Return(_)) => {
                "a step in a nested flow is named `outer/inner`"
            }
            _ => return target,
        };
        self.error(entry.key_span, format!("`{target}` makes no call of its own")).help(help);
        target
    }

    /// Reads a key that names a step, its undo or its reminder, and finds that action.
    ///
    /// The name is checked because a misspelt one would mock nothing, and `calls: {typo: 0}` would always pass.
    fn step_target<'f>(&mut self, entry: &Entry, flow: &'f Definition) -> (MockTarget, Option<&'f Action>) {
        let path = entry.key.strip_prefix("undo ").unwrap_or(&entry.key).trim();
        let path = match path.strip_prefix("remind ") {
            Some(wait) => &format!("{}/remind", wait.trim()),
            None => path,
        };
        let role = if entry.key.starts_with("undo ") { Role::Undo } else { Role::Work };
        let target = MockTarget { path: path.into(), role };
        let mut file = Some(flow);
        let mut found = None;
        // What the numbers after the last step's name can stand for.
        let mut numbered = Vec::new().into_iter();
        for part in path.split('/') {
            let steps = file.map_or(&[][..], |file| &file.steps);
            match (steps.iter().find(|step| &*step.name == part), found) {
                (Some(step), _) => {
                    file = step.action.nested().map(|inner| &**inner);
                    found = Some(step);
                    numbered = numbering(step).into_iter();
                }
                (None, Some(step))
                    if part == "undo"
                        && let Some(undo) = &step.undo =>
                {
                    file = undo.action.nested().map(|inner| &**inner)
                }
                (None, Some(step)) if part == "remind" => {
                    let Some(reminder) = &step.remind else {
                        self.error(entry.key_span, format!("`{}` has no `remind`", step.name));
                        return (target, None);
                    };
                    file = reminder.step.action.nested().map(|inner| &**inner);
                    found = Some(&reminder.step);
                    let count = reminder.max.map(|max| max as usize);
                    numbered = vec![Numbering { unit: "reminder", count }].into_iter();
                }
                (None, Some(step))
                    if let Ok(number) = part.parse::<usize>()
                        && let Some(Numbering { unit, count }) = numbered.next() =>
                {
                    if let Some(count) = count.filter(|&count| number >= count) {
                        self.error(entry.key_span, format!("`{}` has no {unit} {number}", step.name))
                            .help(format!("it has at most {count}, numbered from 0"));
                    }
                }
                (None, _) => {
                    self.error(entry.key_span, format!("unknown step `{part}`"))
                        .help(suggest(part, steps.iter().map(|step| &*step.name)));
                    return (target, None);
                }
            }
        }
        let action = found.and_then(|step| match role {
            Role::Work => Some(&step.action),
            Role::Undo => step.undo.as_ref().map(|undo| &undo.action),
        });
        if action.is_none() {
            self.error(entry.key_span, format!("`{path}` has no undo"));
        }
        (target, action)
    }

    fn answers(&mut self, entry: &Entry) -> Vec<MockAnswer> {
        let answer = |entry: &Entry| {
            let table = self.table(entry, ANSWER.into_iter());
            let headers = self.entries(table.get("headers"));
            MockAnswer {
                delay: self.duration_or_zero(table.get("delay")).map(|delay| delay.value).unwrap_or_default(),
                hang: self.flag(table.get("hang")).unwrap_or(false),
                error: self.text(table.get("error")).map(str::to_owned),
                lost: self.text(table.get("lost")).map(str::to_owned),
                reply: MockReply {
                    status: self.status(table.get("status"), 200, 599),
                    code: self.text(table.get("code")).map(str::to_owned),
                    count: self.count(table.get("count"), 0).map(u64::from),
                    headers: self.constant_headers(headers),
                    body: table.get("reply").map(|reply| reply.node.to_value()).unwrap_or_default(),
                },
            }
        };
        let answers: Vec<_> = Self::several(Some(entry)).iter().map(answer).collect();
        if answers.is_empty() && !entry.node.is_null() {
            self.error(entry.key_span, "this mock lists no answers")
                .help("for an empty list, write `{reply: []}`");
        }
        if answers.is_empty() { vec![MockAnswer::default()] } else { answers }
    }

    fn expectation(&mut self, entry: &Entry, flow: &Definition) -> Expectation {
        let table = self.table(entry, EXPECT.into_iter());
        let outcomes = self.entries(table.get("outcomes")).iter().filter_map(|entry| {
            let value = self.word(entry, OUTCOMES, "outcome")?;
            Some((self.step_target(entry, flow).0.path, Spanned { value, span: entry.node.span }))
        });
        Expectation {
            outcomes: outcomes.collect(),
            status: table.get("status").and_then(|entry| {
                Some(Spanned { value: self.word(entry, STATUSES, "status")?, span: entry.node.span })
            }),
            output: table
                .get("output")
                .map(|entry| Spanned { value: entry.node.to_value(), span: entry.key_span }),
            error: table.get("error").map(|entry| self.expected_fields(entry, &ERROR)),
            calls: self
                .entries(table.get("calls"))
                .iter()
                .map(|entry| (self.call_target(entry, flow), self.calls(entry)))
                .collect(),
            elapsed: self.duration_or_zero(table.get("elapsed")),
            within: self.duration(table.get("within")),
        }
    }

    fn calls(&mut self, entry: &Entry) -> Spanned<ExpectedCalls> {
        let value = match entry.node.kind {
            NodeKind::Scalar { .. } => ExpectedCalls::Count(self.count(Some(entry), 0).unwrap_or(0) as usize),
            _ => ExpectedCalls::Each(
                Self::several(Some(entry))
                    .iter()
                    .map(|call| self.expected_fields(call, &call_fields()))
                    .collect(),
            ),
        };
        Spanned { value, span: entry.key_span }
    }

    fn expected_fields(&mut self, entry: &Entry, known: &[&'static str]) -> Spanned<Value> {
        if let Some(kind) = self.table(entry, known.iter().copied()).get("kind") {
            self.word(kind, ERROR_KINDS, "kind of error");
        }
        Spanned { value: entry.node.to_value(), span: entry.node.span }
    }
}
