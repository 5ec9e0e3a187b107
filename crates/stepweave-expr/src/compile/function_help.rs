//! Help for a function that does not exist. Most such names are not misspelt, but come from another language.

use super::macros::{is_macro, macro_names};
use crate::suggest::{did_you_mean, is_misspelling_of};
use crate::tree::Function;

/// What other languages call our functions, in lower case and without punctuation.
const OTHER_NAMES: &[(&[&str], &[&str])] = &[
    (&["len", "length", "count"], &["size"]),
    (&["json"], &["parseJson", "toJson"]),
    (&["fromjson", "jsondecode", "jsonparse", "loads"], &["parseJson"]),
    (&["jsonencode", "stringify", "jsonstringify", "dumps"], &["toJson"]),
    (&["xml", "fromxml"], &["parseXml"]),
    (&["str", "tostring"], &["string"]),
    (&["parseint", "toint", "integer"], &["int"]),
    (&["float", "number", "parsefloat", "tonumber", "decimal"], &["double"]),
    (&["tofixed"], &["fixed"]),
    (&["upper", "toupper", "uppercase", "touppercase"], &["upperAscii"]),
    (&["lower", "tolower", "lowercase", "tolowercase"], &["lowerAscii"]),
    (&["strip"], &["trim"]),
    (&["substr"], &["substring"]),
    (&["replaceall"], &["replace"]),
    (&["includes"], &["contains"]),
    (&["match", "test", "regex"], &["matches"]),
    (&["mathmax"], &["max"]),
    (&["mathmin"], &["min"]),
    (&["sprintf", "printf"], &["format"]),
    (&["any", "some"], &["exists"]),
    (&["every"], &["all"]),
    (&["where", "select"], &["filter"]),
    (&["unique", "uniq"], &["distinct"]),
    (&["sorted"], &["sort"]),
    (&["flat"], &["flatten"]),
    (&["default", "coalesce", "orelse", "ifnull"], &["orValue"]),
    (&["date", "parsedate", "datetime"], &["timestamp"]),
    (&["base64", "btoa", "b64encode", "tobase64"], &["base64.encode"]),
    (&["atob", "b64decode", "frombase64"], &["base64.decode"]),
    (&["encodeuricomponent", "urlquote"], &["urlEncode"]),
    (&["decodeuricomponent", "unquote"], &["urlDecode"]),
    (&["tohex", "hexencode"], &["hex"]),
    (&["hmacsha256", "hmacsha1", "hmacsha512"], &["hmac"]),
    (&["hash", "digest", "checksum"], &["sha256"]),
    (&["sign"], &["hmac", "math.sign"]),
];

/// What to write for functions that have no counterpart of their own.
const RECIPES: &[(&[&str], &str)] = &[
    (&["now", "today", "datenow"], "the time at which the run began is `timestamp(run.started_at)`"),
    (&["uuid", "random", "rand"], "an expression always gives the same value; `run.id` differs in each run"),
    (&["keys", "objectkeys"], "write `object.map(key, key)`"),
    (&["values", "objectvalues"], "write `object.transformList(key, value, value)`"),
    (&["parsecsv", "csv"], "there is no reader for CSV; `split` can part lines and plain fields"),
    (&["parseyaml", "yaml"], "there is no reader for YAML"),
    (
        &["list", "tolist", "array", "toarray"],
        "write a list as `[a, b]`, and an object's keys as `object.map(key, key)`",
    ),
    (&["find"], "write `list.filter(x, …).first()`"),
    (&["avg", "mean", "average"], "write `sum(list) / size(list)`"),
    (&["concat", "append"], "join strings, bytes or lists with `+`"),
    (&["mod"], "write `a % b`"),
];

pub(super) fn function_help(unknown: &str) -> String {
    if is_macro(unknown) {
        return format!("write it after the list: `list.{unknown}(x, …)`");
    }
    let plain = letters_and_digits(unknown);
    if let Some((_, ours)) = OTHER_NAMES.iter().find(|(theirs, _)| theirs.contains(&&*plain)) {
        return did_you_mean(ours);
    }
    if let Some((_, recipe)) = RECIPES.iter().find(|(names, _)| names.contains(&&*plain)) {
        return (*recipe).into();
    }
    let digits = |name: &str| name.replace(|next: char| !next.is_ascii_digit(), "");
    let tests: [&dyn Fn(&str) -> bool; 3] = [
        &|name| letters_and_digits(name) == plain,
        &|name| name.split_once('.').is_some_and(|(_, member)| member == unknown),
        // A digest with another number is another digest.
        &|name| digits(name) == digits(unknown) && is_misspelling_of(unknown, name),
    ];
    let names = || Function::names().chain(macro_names()).chain(["has", "cel.bind", "optional.none"]);
    let found = tests.iter().map(|test| Vec::from_iter(names().filter(|name| test(name))));
    match found.into_iter().find(|found| !found.is_empty()) {
        Some(found) if found != [unknown] => did_you_mean(&found),
        Some(_) => format!("`{unknown}` cannot be called in this way"),
        None => "the manual's page on expressions lists the functions".into(),
    }
}

fn letters_and_digits(name: &str) -> String {
    name.to_lowercase().replace(|next: char| !next.is_alphanumeric(), "")
}
