//! Long work is stopped as it goes, and leaves its values whole.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use stepweave_expr::{EvalLimits, Value, until_abandoned, within};

use crate::{check, evaluate_within};

#[test]
fn work_that_is_heavy_on_small_input_is_interrupted() {
    let heavy = [
        "range(100).all(a, range(100).all(b, true))",
        // An error in an operand is overlooked, and an interruption must not be.
        "range(100).all(a, range(100).all(b, true)) || true",
        "'a'.matches('(.{100}){50}')",
        "range(600).map(n, 'a').join('').matches('(a{1,20}){1,20}b')",
    ];
    for text in heavy {
        assert!(within(20_000, || evaluate_within(text, EvalLimits::default())).is_err(), "{text}");
    }
    assert!(within(20_000, || evaluate_within("item.name.matches('^A')", EvalLimits::default())).is_ok());
}

#[test]
fn abandoned_work_stops() {
    let endless = "[range(10000)].all(r, r.all(a, r.all(b, r.all(c, true))))";
    let limits = EvalLimits { expression_work: usize::MAX, ..EvalLimits::default() };
    let is_abandoned = Arc::new(AtomicBool::new(true));
    assert!(until_abandoned(usize::MAX, &is_abandoned, || evaluate_within(endless, limits)).is_err());
}

#[test]
fn a_list_whose_parsing_was_interrupted_is_parsed_again() {
    let Value::List(items) = Value::parse(&format!("[{}7]", "1,".repeat(2000))).unwrap() else { panic!() };
    assert!(within(2000, || items.len()).is_err());
    assert_eq!((items.len(), &items[2000]), (2001, &Value::Int(7)));
}

#[test]
fn a_pattern_matches_a_long_text_as_it_does_a_short_one() {
    let cases = [
        ("b$", "ab", true),
        ("b$", "ba", false),
        ("^-*ab$", "ab", true),
        ("^ab", "-ab", false),
        (r"\bé?x\b", " x", true),
        (r"(?i)É\d+", "é12", true),
        ("(?m)^x$", r"\nx\ny", true),
        ("", "", true),
        ("x|", "", true),
        ("[^-]", "", false),
    ];
    for (pattern, ending, is_match) in cases {
        for length in [0, 600] {
            let text = format!("'{}{ending}'.matches(r'{pattern}')", "-".repeat(length));
            check(&[(&text, &is_match.to_string())]);
        }
    }
    // `\B` holds inside `é`, which is no place for a match.
    check(&[(&format!(r"'{}a'.matches(r'\B')", "aé".repeat(300)), "false")]);
}
