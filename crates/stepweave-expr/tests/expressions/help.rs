//! The help for an unknown name is right, or there is none.

use crate::*;

#[test]
fn only_a_near_name_is_offered() {
    let choices = ["id", "name", "retry", "timeout", "user_id", "port", "description", "status", "min"];
    for (unknown, expected) in [
        ("nmae", "name"),
        ("anme", "name"),
        ("ID", "id"),
        ("userId", "user_id"),
        ("retries", "retry"),
        ("timeout_ms", "timeout"),
        ("desc", "description"),
        ("discriptoin", "description"),
    ] {
        assert_eq!(suggest(unknown, choices), format!("did you mean `{expected}`?"), "{unknown}");
    }
    for unknown in ["sin", "date", "game", "report", "timestamp", "stack", "reply", "x", ""] {
        assert!(suggest(unknown, choices).starts_with("the choices are `id`"), "{unknown}");
    }
}

#[test]
fn an_unknown_function_leads_to_the_one_that_does_its_job() {
    let help = |name: &str| compile(&format!("{name}(1)")).unwrap_err().remove(0).help.unwrap();
    for (unknown, expected) in [
        ("hash", "did you mean `sha256`?"),
        ("list", "write a list as `[a, b]`, and an object's keys as `object.map(key, key)`"),
        ("json", "did you mean `parseJson` or `toJson`?"),
        ("JSON.stringify", "did you mean `toJson`?"),
        ("Math.floor", "did you mean `math.floor`?"),
        ("to_json", "did you mean `toJson`?"),
        ("item.toUpperCase", "did you mean `upperAscii`?"),
        ("sqrt", "did you mean `math.sqrt`?"),
        ("math.max", "did you mean `max`?"),
        ("base64Encode", "did you mean `base64.encode`?"),
        ("item.fitler", "did you mean `filter`?"),
        ("keys", "write `object.map(key, key)`"),
        ("map", "write it after the list: `list.map(x, …)`"),
    ] {
        assert_eq!(help(unknown), expected, "{unknown}");
    }
    for unknown in [
        "sin",
        "pow",
        "log",
        "zip",
        "sha224",
        "md4",
        "groupBy",
        "maxBy",
        "isString",
        "chain",
        "trimLeft",
        "regex.replace",
    ] {
        assert_eq!(help(unknown), "the manual's page on expressions lists the functions", "{unknown}");
    }
}
