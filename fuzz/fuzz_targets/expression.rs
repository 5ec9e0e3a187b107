//! Text with expressions in it gives an error, or a value that can be written as JSON and read back.

#![no_main]

use serde_json::json;
use stepweave_file::{Json, Loader};
use stepweave_fuzz::{block_on, limits};

const INPUT: &str = "{n: integer, x: number, s: string, l: list, o: object}";

libfuzzer_sys::fuzz_target!(|text: &str| {
    let file = format!("input: {INPUT}\nsteps: {{a: {{value: 1}}}}\noutput: {}", json!(text));
    let flow = match Loader::new().limits(limits()).load_text("flow.yaml", &file) {
        Ok(flow) => flow,
        Err(error) => return assert!(!error.to_string().is_empty()),
    };
    let input =
        json!({"n": u64::MAX, "x": -0.5, "s": "é😀 a", "l": [1, 2.5, [3], null], "o": {"k": {"a": "b"}}});
    if let Ok(output) = block_on(flow.run(&input).unwrap()).into_result() {
        let written = serde_json::to_string(&output).unwrap();
        assert_eq!(serde_json::from_str::<Json>(&written).unwrap().to_string(), written);
    }
});
