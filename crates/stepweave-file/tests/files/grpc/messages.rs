//! Values to messages and back, through a server that echoes.

use super::server::{Answer, Server};

const ECHO: &str = "
input: {body: object}
steps: {a: {service: api, grpc: test.Api/Echo, body: '${input.body}'}}
";

async fn echo(body: &str, output: &str) -> String {
    let server = Server::start(&[Answer::Echo]).await;
    server.result(&format!("{ECHO}output: \"${{{output}}}\""), &format!(r#"{{"body": {body}}}"#)).await
}

#[tokio::test]
async fn a_reply_has_every_field() {
    let expected = r#"{"low":0,"high":0,"single":0,"doubles":[],"data":"","colours":[],"item":null,"items":[],"by_id":{},"flag":null,"word":null,"number":null,"at":null,"pauses":[],"extra":null,"wrapped":null,"mask":null,"anything":[]}"#;
    assert_eq!(echo("{}", "steps.a").await, expected);
}

#[tokio::test]
async fn every_kind_of_field_comes_back_as_it_was_sent() {
    let body = r#"{"low":-9223372036854775808,"high":18446744073709551615,"single":0.1,"doubles":[19.99,1e300,"NaN","-Infinity"],"data":"/wA=","colours":["RED",7],"item":{"item_name":"库","count":-1},"items":[{"item_name":"","count":0}],"by_id":{"2":{"item_name":"b","count":0},"10":{"item_name":"a","count":0}},"flag":false,"word":null,"number":0,"at":"2026-01-31T09:30:00.250Z","pauses":["-1.500s","0s"],"extra":{"a":[1,null,"x",true,{}],"b":null,"c":1234567890123456800},"wrapped":0,"mask":"item.item_name,low","anything":[{"@type":"type.googleapis.com/test.Item","item_name":"","count":2},{"@type":"x/google.protobuf.Duration","value":"3s"}]}"#;
    assert_eq!(echo(body, "steps.a").await, body);
    assert_eq!(echo(body, "[steps.a.high - 1, hex(steps.a.data)]").await, r#"[18446744073709551614,"ff00"]"#);
}

#[tokio::test]
async fn other_spellings_are_taken_too() {
    let body = r#"{"high":"18446744073709551615","low":3.0,"item":{"itemName":7},"word":null,"at":"2026-01-31T10:30:00+01:00","pauses":["2m"],"mask":"item.itemName"}"#;
    let output =
        "[steps.a.high, steps.a.low, steps.a.item.item_name, steps.a.at, steps.a.pauses, steps.a.mask]";
    assert_eq!(
        echo(body, output).await,
        r#"[18446744073709551615,3,"7","2026-01-31T09:30:00Z",["120s"],"item.item_name"]"#
    );
}

#[tokio::test]
async fn a_value_that_does_not_fit_is_never_sent() {
    let server = Server::start(&[Answer::Echo]).await;
    let deep = format!(r#"{{"extra":{}1{}}}"#, r#"{"a":"#.repeat(60), "}".repeat(60));
    let cases = [
        (
            r#"{"items":[{},{"cuont":1}]}"#,
            "`body.items[1]` is a `test.Item`, which has no field `cuont`; did you mean `count`?",
        ),
        (r#"{"item":{"count":2147483648}}"#, "`body.item.count` must be from -2147483648 to 2147483647"),
        (r#"{"high":-1}"#, "`body.high` must be from 0 to"),
        (r#"{"low":1.5}"#, "has a fraction"),
        (r#"{"single":1e39}"#, "too large"),
        (r#"{"data":"a b"}"#, "not base64"),
        (r#"{"colours":["BLUE"]}"#, "not a name in the enum `test.Colour`"),
        (r#"{"items":[null]}"#, "`body.items[0]` must be an object"),
        (r#"{"items":{}}"#, "must be a list"),
        (r#"{"by_id":{"x":{}}}"#, "has a key"),
        (r#"{"word":"a","number":1}"#, "has both `word` and `number`"),
        (r#"{"at":"soon"}"#, "is not a time"),
        (r#"{"extra":{"id":9007199254740993}}"#, "`body.extra.id` would lose digits"),
        (r#"{"anything":[{"@type":"test.Absent"}]}"#, "does not declare"),
        (r#"{"extra":{"id":9007199254740993.0}}"#, "would lose digits"),
        (&deep, "messages deep"),
    ];
    for (body, expected) in cases {
        let result = server.result(ECHO, &format!(r#"{{"body": {body}}}"#)).await;
        assert!(result.contains(expected), "{result}");
    }
    assert!(server.requests().is_empty());
}
