//! Expressions that could go wrong without failing: missing values, times, patterns and keys.

use http::HeaderMap;
use serde_json::json;
use stepweave_file::unstable::tooling::{Suite, render, review};
use stepweave_file::{Limits, RequestHeaders};

use crate::{loader, result, run};

/// The expression's value as JSON, or else its error. It sees `data` as `input.d`.
pub async fn evaluate(expression: &str, data: &str) -> String {
    let flow = format!("input: {{d: object}}\noutput: {}", json!(format!("${{{expression}}}")));
    match loader().load_text("flow.yaml", &flow) {
        Ok(flow) => {
            let input: stepweave_file::Json = format!(r#"{{"d": {data}}}"#).parse().unwrap();
            result(&flow.run(&input).unwrap().await)
        }
        Err(error) => error.to_string(),
    }
}

pub async fn check(data: &str, cases: &[(&str, &str)]) {
    for (expression, expected) in cases {
        assert_eq!(evaluate(expression, data).await, *expected, "{expression}");
    }
}

pub async fn check_errors(data: &str, expected: &str, expressions: &[&str]) {
    for expression in expressions {
        let error = evaluate(expression, data).await;
        assert!(error.contains(expected), "{expression}: {error:.300}");
    }
}

const USER: &str = r#"{"verdict": "deny", "nick": "Al", "n": 2, "yes": true, "none": null, "tags": ["a", "b"],
    "address": {"city": "Oslo"}}"#;

#[tokio::test]
async fn an_optional_field_is_the_field_or_null_to_every_operator() {
    check(
        USER,
        &[
            (
                "[input.d.?verdict == 'deny', input.d.?verdict != 'deny', input.d.?nope == 'deny']",
                "[true,false,false]",
            ),
            ("[input.d.?nope != null, input.d.?none != null, input.d.?n != null]", "[false,false,true]"),
            ("[input.d.?n + 1, -input.d.?n, input.d.?n > 1, input.d.?nick + '!']", r#"[3,-2,true,"Al!"]"#),
            ("[input.d.?yes && true, !input.d.?yes, input.d.?yes ? 1 : 2]", "[true,false,1]"),
            (
                "[input.d.?verdict in ['deny'], 'a' in input.d.?tags, input.d.?nope in {'null': 1}]",
                "[true,true,false]",
            ),
            ("[input.d.tags[?0] == 'a', input.d.tags[?2] == null, input.d[?'n'] == 2]", "[true,true,true]"),
            (
                "[[input.d.?n] == [2], {'a': input.d.?nope} == {'a': null}, input.?d.n == 2]",
                "[true,true,true]",
            ),
            ("[{input.d.?nick: 1}, {'Al': 1}[input.d.?nick]]", r#"[{"Al":1},1]"#),
        ],
    )
    .await;
}

#[tokio::test]
async fn an_optional_field_is_the_field_or_null_to_every_function() {
    check(
        USER,
        &[
            ("[size(input.d.?tags), input.d.?nick.startsWith('A'), string(input.d.?n)]", r#"[2,true,"2"]"#),
            ("[type(input.d.?n), type(input.d.?nope)]", r#"["int","null_type"]"#),
            ("input.d.?tags.map(tag, tag + '!')", r#"["a!","b!"]"#),
            ("[input.d.?nick, input.d.?n].join('-')", r#""Al-2""#),
            ("[input.d.?n, 2, input.d.?nope, null].distinct()", "[2,null]"),
            ("[input.d, {}].map(user, user.?n).filter(n, n != null).sum()", "2"),
            (
                "[[input.d.?tags].flatten(), merge(input.d.?address, input.d.?nope)]",
                r#"[["a","b"],{"city":"Oslo"}]"#,
            ),
            ("[[?input.d.?nope, ?input.d.none, ?input.d.?n], {?'a': input.d.?nope}]", "[[2],{}]"),
        ],
    )
    .await;
    check_errors(USER, "null", &["input.d.?nope + 1", "input.d.?nope > 1", "size(input.d.?nope)"]).await;
}

#[tokio::test]
async fn fields_after_an_optional_one_may_be_missing_until_a_default_is_given() {
    check(
        USER,
        &[
            ("[input.d.?nope.a[0].b, input.d.?address.zip, input.d.?address.city]", r#"[null,null,"Oslo"]"#),
            ("[input.d.?nope.or(input.d.?address).zip, (true ? input.d.?nope : input.d).zip]", "[null,null]"),
            ("[has(input.d.?nope.a), has(input.d.?address.city)]", "[false,true]"),
        ],
    )
    .await;
    check_errors(USER, "has no field", &["input.d.?nope.orValue({}).zip", "input.d.nope.?zip"]).await;
}

#[tokio::test]
async fn a_default_is_evaluated_only_when_it_is_needed() {
    check(
        USER,
        &[
            ("input.d.?nick.orValue(input.d.name)", r#""Al""#),
            ("input.d.?nope.or(input.d.?n).or(1 / 0)", "2"),
            ("[orValue(false, 1 / 0), input.d.none.orValue(0)]", "[false,0]"),
        ],
    )
    .await;
    check_errors(USER, "has no field `name`", &["input.d.?nope.orValue(input.d.name)"]).await;
}

#[tokio::test]
async fn conditions_see_an_optional_field() {
    let guarded = "
steps:
  risk: {value: {verdict: deny}}
  refuse: {when: \"${steps.risk.?verdict == 'deny'}\", fail: {status: 403, message: denied}}
";
    assert!(result(&run(guarded, "{}").await).ends_with("denied"));
    let paged = "
steps:
  pages:
    call: echo
    with: \"${index < 2 ? {'next': index} : {}}\"
    repeat: {while: '${previous.?next != null}'}
output: ${steps.pages}
";
    assert_eq!(result(&run(paged, "{}").await), r#"[{"next":0},{"next":1},{}]"#);
}

#[test]
fn check_knows_that_an_optional_field_may_be_null() {
    let warnings = |step: &str| {
        let flow =
            format!("steps:\n  a: {{get: 'http://a.test', timeout: 1s, optional: true}}\n  b: {{{step}}}");
        let folder = crate::folder(&[("flow.yaml", &flow)]);
        render(&review(&[folder.path().join("flow.yaml")], &Limits::default()).problems, false)
    };
    for (step, expected) in [
        ("get: 'http://a.test/${steps.a.?id}', timeout: 1s", "`.?` gives null too"),
        ("value: 1, for_each: '${steps.a.?page.rows}'", "`.?` gives null too"),
        ("value: '${steps.a.id}', when: \"${steps.a.?state != 'gone'}\"", "unguarded-read"),
        ("value: \"${info.a.error.?kind == 'timeot'}\"", "did you mean `timeout`?"),
    ] {
        assert!(warnings(step).contains(expected), "{step}: {}", warnings(step));
    }
    for step in [
        "get: 'http://a.test/${steps.a.?id.orValue(0)}', timeout: 1s",
        "get: 'http://a.test/${steps.a.?id}', timeout: 1s, when: '${steps.a.?id != null}'",
        "value: '${steps.a.id}', when: \"${steps.a.?state == 'open'}\"",
        "value: '${steps.a.?page.rows[0]}'",
    ] {
        assert!(!warnings(step).contains("warning["), "{step}: {}", warnings(step));
    }
}

#[tokio::test]
async fn a_header_is_found_in_any_case_however_it_is_asked_for() {
    let flow = "output: >-
  ${[request.?headers['X-Tenant'], request.headers['X-' + 'Tenant'], request.headers[?'X-' + 'None'],
    'X-Tenant' in request.headers, 'X-None' in request.headers]}";
    let headers = HeaderMap::from_iter([("x-tenant".parse().unwrap(), "a".parse().unwrap())]);
    let options = RequestHeaders::from(headers).into_options();
    let run = loader().load_text("flow.yaml", flow).unwrap().run_with(&(), options).unwrap().await;
    assert_eq!(result(&run), r#"["a","a",null,true,false]"#);
}

#[tokio::test]
async fn a_timestamp_is_read_in_utc_unless_a_zone_is_given() {
    let fields = |zone: &str| {
        let names = ["FullYear", "Month", "Date", "DayOfMonth", "DayOfWeek", "DayOfYear", "Hours", "Minutes"];
        let calls = names.map(|name| format!("t.get{name}({zone})")).join(", ");
        format!("[timestamp('2026-01-01T00:00:00+02:30')].map(t, [{calls}])[0]")
    };
    check(
        "{}",
        &[
            ("timestamp('2026-01-01T00:00:00+02:00').getHours()", "22"),
            (&fields(""), "[2025,11,31,30,3,364,21,30]"),
            (&fields("'+02:30'"), "[2026,0,1,0,4,0,0,0]"),
            (&fields("'Asia/Tokyo'"), "[2026,0,1,0,4,0,6,30]"),
            ("(timestamp('2026-01-01T00:00:00-05:00') + duration('1h')).getHours()", "6"),
            (
                "[timestamp('2026-01-01T02:00:00+02:00'), timestamp('2026-01-01T00:00:00Z')].distinct()",
                r#"["2026-01-01T00:00:00Z"]"#,
            ),
            ("[timestamp(0), duration('1m'), b'hi'].join(' ')", r#""1970-01-01T00:00:00Z 60s aGk=""#),
        ],
    )
    .await;
}

#[tokio::test]
async fn a_duration_is_read_whole_and_exactly() {
    check(
        "{}",
        &[
            ("[duration('1h 30m'), duration('1h30m'), duration('1.5h')]", r#"["5400s","5400s","5400s"]"#),
            (
                "[duration('-1m 30s'), duration('0'), duration('1d'), duration('5 ms')]",
                r#"["-90s","0s","86400s","0.005s"]"#,
            ),
            ("[duration('1.001s'), duration('1s1µs'), duration('.5ns')]", r#"["1.001s","1.000001s","0s"]"#),
            ("duration('9000000000.000000001s')", r#""9000000000.000000001s""#),
        ],
    )
    .await;
    let malformed =
        ["2months", "5min", "1h30", "1h-30m", "1h, 30m", "1s!", "10", "", "-", "h", "1.2.3s", "infs"];
    for text in malformed {
        check_errors("{}", "as in `1h30m`", &[&format!("duration('{text}')")]).await;
    }
    check_errors("{}", "at most 292 years", &["duration('3000000h')"]).await;
}

#[tokio::test]
async fn no_conversion_ignores_the_end_of_its_text() {
    let conversions = [
        "int('12abc')",
        "int('12.5')",
        "int('1e3')",
        "int('１２')",
        "uint('12 ')",
        "uint('-1')",
        "double('1.5x')",
        "double('1,5')",
        "double('1e')",
        "double('NaN')",
        "double('')",
        "bool('true!')",
        "timestamp('2026-01-01T00:00:00Z or so')",
        "base64.decode('aGk=x')",
    ];
    check_errors("{}", "` failed", &conversions).await;
    check_errors("{}", "failed", &["timestamp(0).getHours('+02:00x')"]).await;
}

#[tokio::test]
async fn patterns_mean_what_they_do_in_re2() {
    let cases = [
        (r"^\d+$", "123", "１２３"),
        (r"^[\d.]+$", "1.5", "١.٥"),
        (r"^\D$", "１", "1"),
        (r"^[^\d]$", "１", "1"),
        (r"^\w+$", "a_Z9", "é"),
        (r"^[\W]$", "é", "e"),
        (r"^\s+$", " \t\r\n\u{c}", "\u{a0}"),
        (r"^\S$", "\u{b}", " "),
        (r"\bcat\b", "écaté", "cats"),
        (r"a\B", "ab", "aé"),
        (r"^\\d$", r"\d", "1"),
        (r"^\pL\p{Han}.$", "é库😀", "1库a"),
        (r"(?i)^é$", "É", "e"),
        (r"^\<a\>$", "<a>", "a"),
        (r"^[a&&b]$", "&", "c"),
        (r"^[a~~b]$", "~", "c"),
        (r"^[+--]$", ",", "."),
        (r"^[\w-.]+$", "a-b.c", "a,b"),
        (r"^[\x41-\x43-e]$", "-", "D"),
        (r"^[a[b]]$", "[]", "b"),
        (r"^[]a-]+$", "]-a", "b"),
        (r"^[^]a]$", "b", "]"),
        (r"^[[:alpha:][:^ascii:]]+$", "aé", "1"),
        (r"^\Q1.\d\E$", r"1.\d", "1.5"),
        (r"^a{2}b{1,}c{1,2}{x}$", "aabc{x}", "abc{x}"),
    ];
    for (pattern, matching, other) in cases {
        let data = json!({"pattern": pattern, "texts": [matching, other]}).to_string();
        let found = evaluate("input.d.texts.map(text, text.matches(input.d.pattern))", &data).await;
        assert_eq!(found, "[true,false]", "{pattern}");
    }
    for pattern in ["[a", "[a-", r"\", r"\p{", r"\xé", "[z-a]"] {
        let data = json!({"pattern": pattern}).to_string();
        check_errors(&data, "is not a pattern", &["'a'.matches(input.d.pattern)"]).await;
    }
}

#[tokio::test]
async fn equal_numbers_are_the_same_key() {
    let data = r#"{"rates": {"3": "a", "0.5": "b", "19.90": "c"}, "three": 3e0}"#;
    check(
        data,
        &[
            (
                "[3.0 in {3: 3}, 3 in {3.00: 3}, 3.5 in {3: 3}, {3: 'a'}[3.0], {6 / 2.0: 1}]",
                r#"[true,true,false,"a",{"3":1}]"#,
            ),
            (
                "[3, 3.0, input.d.three, 0.50, 19.90].map(key, key in input.d.rates, input.d.rates[key])",
                r#"["a","a","a","b","c"]"#,
            ),
            ("[input.d.rates[?3.0], input.d.rates[?3.5], [1] in {'[1]': 1}]", r#"["a",null,false]"#),
        ],
    )
    .await;
    check_errors(data, "given twice", &["{3: 1, 3.0: 2}"]).await;
}

#[tokio::test]
async fn bytes_have_an_order() {
    check("{}", &[("[b'a' < b'b', b'ab' <= b'a', string(max(b'b', b'a'))]", r#"[true,false,"b"]"#)]).await;
}

#[tokio::test]
async fn bytes_pass_between_steps_and_are_base64_to_rust() {
    let flow = r#"
steps:
  made: {value: {file: "${b'hi'}"}}
  echoed: {call: echo, with: "${steps.made}"}
output: ["${type(steps.made.file)}", "${steps.made}", "${type(steps.echoed.file)}"]
"#;
    let output = run(flow, "{}").await.into_result().unwrap();
    assert_eq!(output, r#"["bytes", {"file": "aGk="}, "string"]"#.parse().unwrap());
}

#[tokio::test(start_paused = true)]
async fn a_flow_test_expects_bytes_as_base64() {
    let tests = "tests:
  base64: {expect: {output: [aGk=]}}
  text: {expect: {output: [hi]}}
";
    let folder = crate::folder(&[("flow.yaml", "output: ${[b'hi']}"), ("flow.test.yaml", tests)]);
    let suite = Suite::read(&folder.path().join("flow.test.yaml"), &Limits::default()).unwrap();
    assert!(suite.run(&suite.cases()[0]).await.is_empty());
    let misses = render(&suite.run(&suite.cases()[1]).await, false);
    assert!(misses.contains(r#"`output[0]` is "aGk=", not "hi""#), "{misses}");
}
