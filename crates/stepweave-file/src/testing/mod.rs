//! Tests of flow files: every call is mocked, and the expected result is written down.

mod expect;
mod mocks;
mod read;

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use http::HeaderMap;
use stepweave::RunOptions;

use self::expect::Expectation;
pub(crate) use self::mocks::Mocks;
use self::mocks::Script;
use crate::compile::{Shared, Surroundings, compile};
use crate::http::RequestHeaders;
use crate::limits::Limits;
use crate::problem::{Problem, tidy};
use crate::source::{Source, Span};
use crate::syntax::{Definition, check_input};
use crate::value::Value;

/// Whether it is named like `order.test.yaml`.
pub fn is_test_file(path: &Path) -> bool {
    path.file_stem().is_some_and(|stem| Path::new(stem).extension().is_some_and(|inner| inner == "test"))
}

/// One test file.
pub struct Suite {
    source: Arc<Source>,
    /// The flow under test is the last.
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
    headers: HeaderMap,
    script: Script,
    expectation: Expectation,
}

impl Case {
    /// What it promises.
    pub fn name(&self) -> &str {
        &self.name
    }
}

impl Suite {
    /// Reads a test file and its flow.
    pub fn read(path: &Path, limits: &Limits) -> Result<Self, Vec<Problem>> {
        let mut problems = Vec::new();
        let suite = read::suite(path, limits, &mut problems);
        tidy(&mut problems);
        suite.filter(|_| problems.is_empty()).ok_or(problems)
    }

    /// Its tests, as they are listed.
    pub fn cases(&self) -> &[Case] {
        &self.cases
    }

    /// Gives what was not as expected. Run it on a paused clock. Each case has pools and breakers of its own.
    pub async fn run(&self, case: &Case) -> Vec<Problem> {
        // The real environment is never read, so a test means the same on every machine.
        let env = |name: &str| {
            let made_up = || format!("http://{}.test", name.to_lowercase().replace('_', "-"));
            Ok(case.env.get(name).cloned().unwrap_or_else(made_up))
        };
        let surroundings = Surroundings { limits: self.limits, env: &env, functions: None };
        let flow = match compile(&self.flows, &surroundings, &mut Shared::default()) {
            Ok(loaded) => loaded.flow,
            Err(problems) => return problems,
        };
        let input = match check_input(&self.flows[self.flows.len() - 1].inputs, &case.input) {
            Ok(input) => input,
            Err(fault) => return vec![Problem::new(&self.source, case.span, fault)],
        };
        let mocks = Mocks::new(case.script.clone());
        let options = RunOptions::new().value(mocks.clone()).value(RequestHeaders(case.headers.clone()));
        let run = flow.run_with(input, options).await;
        let misses = case.expectation.misses(case.span, &run, &mocks.calls());
        misses.into_iter().map(|(span, message)| Problem::new(&self.source, span, message)).collect()
    }
}
