//! Runs flow tests as `stepweave test` does, for the tests of what they can mock.

use stepweave_file::Limits;
use stepweave_file::unstable::tooling::{Suite, render, review};

/// The problems of a test file and of its tests. The first of `files` is `flow.yaml`, which it tests.
pub async fn problems(files: &[(&str, &str)], tests: &str) -> String {
    let folder = crate::folder(&[files, &[("flow.test.yaml", tests)]].concat());
    let suite = match Suite::read(&folder.path().join("flow.test.yaml"), &Limits::default()) {
        Ok(suite) => suite,
        Err(problems) => return render(&problems, false),
    };
    let mut problems = Vec::new();
    for case in suite.cases() {
        problems.extend(suite.run(case).await);
    }
    render(&problems, false)
}

pub async fn passes_with(files: &[(&str, &str)], tests: &str) {
    let problems = problems(files, tests).await;
    assert!(problems.is_empty(), "{problems}");
}

pub async fn passes(flow: &str, tests: &str) {
    passes_with(&[("flow.yaml", flow)], tests).await;
}

/// What `check` says of the first of `files`, when it is given all of them.
pub fn checked(files: &[(&str, &str)]) -> String {
    let folder = crate::folder(files);
    let paths: Vec<_> = files.iter().map(|(name, _)| folder.path().join(name)).collect();
    render(&review(&paths, &Limits::default()).problems, false)
}

/// Asserts that each flow has an error with its text. It can run `inner.yaml`.
pub fn refuses(inner: &str, cases: &[(&str, &str)]) {
    for (flow, cause) in cases {
        let folder = crate::folder(&[("flow.yaml", flow), ("inner.yaml", inner)]);
        let error = crate::loader().load(folder.path().join("flow.yaml")).expect_err(flow).to_string();
        assert!(error.contains(cause), "{flow}: {error}");
    }
}
