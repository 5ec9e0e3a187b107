//! JSON that is parsed a level at a time must read as it does in `serde_json`.

#![no_main]

use serde_json::Value;
use stepweave_file::Json;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let theirs = serde_json::from_str::<Value>(text).ok();
    match text.parse::<Json>() {
        Ok(ours) => {
            // Indenting it parses every level.
            let (passed_on, opened) = (ours.to_string(), format!("{ours:#}"));
            assert!(passed_on.parse::<Json>().is_ok() && opened.parse::<Json>().is_ok());
            if theirs.is_some() {
                assert_eq!(serde_json::from_str(&passed_on).ok(), theirs);
                assert_eq!(serde_json::from_str(&opened).ok(), theirs);
            }
        }
        Err(error) => assert!(theirs.is_none() || error.to_string().contains("nest more than")),
    }
});
