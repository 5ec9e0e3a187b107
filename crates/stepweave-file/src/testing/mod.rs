//! Tests of flow files: every call is mocked, and the expected result is written down.

mod expect;
mod read;
mod request;
mod signals;
mod times;

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use stepweave::unstable::compiler::starting_at;
use stepweave::{RunOptions, Signals};
use stepweave_expr::{Span, Value};

use self::expect::Expectation;
use self::request::TestRequest;
use self::signals::{TimedSignal, with_signals};
use crate::compile::{CompileOptions, SharedResources, compile};
use crate::connector::{MockScript, MockTarget, Mocks};
use crate::limits::Limits;
use crate::memory::unbudgeted;
use crate::problem::{Problem, sort_and_dedup};
use crate::reader::Spanned;
use crate::schedule::Tick;
use crate::source::Source;
use crate::syntax::{Definition, check_input};

/// Whether a file is named like `order.test.yaml`.
pub fn is_test_file(path: &Path) -> bool {
    path.file_stem().is_some_and(|stem| Path::new(stem).extension().is_some_and(|inner| inner == "test"))
}

/// One test file.
pub struct Suite {
    source: Arc<Source>,
    /// The flow under test, which is last, and the files that it runs.
    flows: Vec<Arc<Definition>>,
    limits: Limits,
    cases: Vec<Case>,
}

/// One test.
pub struct Case {
    name: String,
    span: Span,
    env: HashMap<Arc<str>, String>,
    input: Value,
    request: TestRequest,
    started_at: SystemTime,
    tick: Tick,
    signals: Vec<TimedSignal>,
    script: MockScript,
    /// The test's own mocks of single items or rounds. If one is never called, the test does not test what it says.
    item_mocks: Vec<Spanned<MockTarget>>,
    expectation: Expectation,
}

impl Case {
    /// The test's name.
    pub fn name(&self) -> &str {
        &self.name
    }
}

impl Suite {
    /// Reads a test file and its flow.
    ///
    /// # Errors
    ///
    /// With every problem of either.
    pub fn read(path: &Path, limits: &Limits) -> Result<Self, Vec<Problem>> {
        let mut problems = Vec::new();
        let suite = read::suite(path, limits, &mut problems);
        sort_and_dedup(&mut problems);
        suite.filter(|_| problems.is_empty()).ok_or(problems)
    }

    /// The file's tests, as they are listed.
    pub fn cases(&self) -> &[Case] {
        &self.cases
    }

    /// Runs one test, and gives a problem for each expectation that it does not meet.
    ///
    /// Call this on a paused clock. Each test has pools and breakers of its own.
    pub async fn run(&self, case: &Case) -> Vec<Problem> {
        // The real environment is never read, so a test means the same on every machine.
        let env = |name: &str| {
            let placeholder = || format!("http://{}.test", name.to_lowercase().replace('_', "-"));
            Ok(case.env.get(name).cloned().unwrap_or_else(placeholder))
        };
        let mocks = Mocks::new(case.script.clone());
        let options = CompileOptions {
            limits: self.limits,
            memory: unbudgeted().budget(),
            is_version_1: false,
            env: &env,
            functions: &HashMap::new(),
            mocks: Some(&mocks),
            observer: None,
        };
        let flow = match compile(&self.flows, &options, &mut SharedResources::default()) {
            Ok(loaded) => loaded,
            Err(problems) => return problems,
        };
        let to_problem = |(span, message)| Problem::new(&self.source, span, message);
        let input = check_input(&flow.loaded.definition().inputs, &case.input);
        let (input, request) = match input.and_then(|input| Ok((input, case.request.for_flow(&flow)?))) {
            Ok(both) => both,
            Err(error) => {
                return case
                    .expectation
                    .mismatches_of_invalid_input(case.span, &error)
                    .into_iter()
                    .map(to_problem)
                    .collect();
            }
        };
        let options = RunOptions::new().value(request).value(case.tick);
        let inbox = Signals::new();
        let options = starting_at(options.signals(&inbox), case.started_at);
        let run = with_signals(flow.flow.run_with(input, options), &case.signals, &inbox).await;
        let calls = mocks.calls();
        let mut mismatches = case.expectation.mismatches(case.span, &run, &calls);
        let unused = case.item_mocks.iter().filter(|mock| {
            !calls.iter().any(|call| mock.value.covers(&call.target))
                && !case.expectation.calls.iter().any(|(counted, _)| *counted == mock.value)
        });
        mismatches.extend(
            unused.map(|mock| (mock.span, format!("`{}` has a mock, but was never called", mock.value))),
        );
        mismatches.into_iter().map(to_problem).collect()
    }
}
