//! Measures CPU time beside peers, in one process, and prints ratios.

mod fan_out;
mod measure;
mod small_graphs;

use std::process::ExitCode;

use crate::measure::{Comparison, Effort};

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    if let Some(unknown) =
        arguments.iter().find(|argument| !matches!(argument.as_str(), "--quick" | "--json"))
    {
        eprintln!("unknown argument `{unknown}`; the options are --quick and --json");
        return ExitCode::from(2);
    }
    let given = |flag| arguments.iter().any(|argument| argument == flag);
    let effort = if given("--quick") {
        Effort { rounds: 5, runs: 100_000 }
    } else {
        Effort { rounds: 15, runs: 400_000 }
    };
    let comparisons: Vec<_> = [small_graphs::compare, fan_out::compare, small_graphs::compare_observed]
        .iter()
        .flat_map(|compare| compare(effort))
        .collect();
    if given("--json") {
        let ratios =
            comparisons.iter().map(|comparison| (comparison.key.to_owned(), comparison.ratio().into()));
        println!("{}", serde_json::Value::Object(ratios.collect()));
    } else {
        println!("{}", Comparison::HEADINGS);
        comparisons.iter().for_each(|comparison| println!("{comparison}"));
    }
    ExitCode::SUCCESS
}
