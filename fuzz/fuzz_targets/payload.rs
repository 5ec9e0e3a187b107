//! Any bytes, given to each function that parses, give an error or a value that reads back from its JSON.

#![no_main]

use std::sync::LazyLock;

use serde_json::json;
use stepweave::ErrorKind;
use stepweave_file::{FlowFile, Loader};
use stepweave_fuzz::{block_on, limits};

const CALLS: &[&str] = &[
    "parseXml(data)",
    "parseXml(string(data), ['a'])",
    "parseJson(data)",
    "parseJsonLines(data)",
    "string(timestamp(string(data), 'Europe/Paris'))",
    "urlDecode(string(data))",
    "string(data).format([-2.5, 'é', 7, [b'a', {'k': null}]])",
    "cidr(string(data)).masked()",
];

static FLOWS: LazyLock<Vec<FlowFile>> = LazyLock::new(|| {
    let load = |call| {
        let output = format!(
            "${{cel.bind(data, hex.decode(input.hex), cel.bind(v, {call}, parseJson(toJson(v)) == v))}}"
        );
        let file = json!({"input": {"hex": "string"}, "output": output}).to_string();
        Loader::new().limits(limits()).load_text("flow.yaml", &file).unwrap()
    };
    CALLS.iter().map(load).collect()
});

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let input = json!({"hex": String::from_iter(data.iter().map(|byte| format!("{byte:02x}")))});
    for (call, flow) in CALLS.iter().zip(&*FLOWS) {
        match block_on(flow.run(&input).unwrap()).into_result() {
            Ok(reads_back) => assert_eq!(reads_back.to_string(), "true", "{call}"),
            Err(error) => assert_eq!(error.kind(), ErrorKind::Failed, "{call}: {error}"),
        }
    }
});
