//! A flow file, its tests and the files that it uses. They are checked, drawn, and run with every call mocked.
//!
//! The input begins with the flow. Each other file follows a line of `=== NAME`, and the tests are `flow.test.yaml`.

#![no_main]

use std::path::Path;

use stepweave_file::unstable::tooling::{Suite, render, review};
use stepweave_fuzz::{block_on, limits};

/// Leaves out a file whose name could lead out of the folder, or is too long for it.
fn write_files(folder: &Path, text: &str) {
    let mut parts = text.split("\n=== ");
    std::fs::write(folder.join("flow.yaml"), parts.next().unwrap_or_default()).unwrap();
    for (name, text) in parts.filter_map(|part| part.split_once('\n')) {
        let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte));
        if is_plain && (1..100).contains(&name.len()) && !name.starts_with('.') {
            std::fs::write(folder.join(name), text).unwrap();
        }
    }
}

/// Such a file has no outline, but a flow can use it.
fn is_file_of_services(folder: &Path) -> bool {
    let user = folder.join("uses the services.yaml");
    std::fs::write(&user, "{name: user, services: flow.yaml, output: 1}").unwrap();
    !review(&[user], &limits()).outlines.is_empty()
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    let folder = tempfile::tempdir().unwrap();
    write_files(folder.path(), text);
    let [flow, tests] = ["flow.yaml", "flow.test.yaml"].map(|name| folder.path().join(name));
    let review = review(&[flow], &limits());
    assert_eq!(render(&review.problems, false).is_empty(), review.problems.is_empty());
    let Some(outline) = review.outlines.first() else {
        let is_refused = review.problems.iter().any(|problem| !problem.is_warning());
        return assert!(is_refused || is_file_of_services(folder.path()), "it was refused in silence");
    };
    drop((outline.heading(), outline.policy_table(), outline.mermaid()));
    match Suite::read(&tests, &limits()) {
        Ok(suite) => suite.cases().iter().for_each(|case| drop(render(&block_on(suite.run(case)), false))),
        Err(problems) => assert!(!render(&problems, false).is_empty(), "its tests were refused in silence"),
    }
});
