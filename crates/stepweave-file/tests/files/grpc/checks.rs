//! What `check` finds without a server.

use stepweave_file::Limits;
use stepweave_file::unstable::tooling::{render, review};

use super::{PROTO, with_service};

/// The problems of the first file.
pub fn checked(files: &[(&str, &str)]) -> String {
    let folder = crate::folder(files);
    render(&review(&[folder.path().join(files[0].0)], &Limits::default()).problems, false)
}

fn checked_step(keys: &str, output: &str) -> String {
    let flow = format!(
        "input: {{x: string}}\nsteps: {{a: {{service: api, timeout: 1s, {keys}}}}}\noutput: \"${{{output}}}\""
    );
    checked(&[("flow.yaml", &with_service(&flow)), ("kinds.proto", PROTO)])
}

#[test]
fn a_wrong_method_or_body_is_an_error() {
    let cases = [
        ("grpc: test.Api/Raed", "did you mean `test.Api/Read`?"),
        ("grpc: Api.Read", "did you mean `test.Api/Read`?"),
        ("grpc: test.Api/Watch", "only unary methods"),
        ("grpc: 'test.Api/${input.x}'", "cannot hold an expression"),
        ("grpc: test.Api/Write, hedge: 1ms", "only reads can be hedged"),
        ("grpc: test.Api/Write, query: {a: 1}", "`query` does not go with `grpc`"),
        ("grpc: test.Api/Write, headers: {grpc-timeout: 1S}", "belongs to gRPC"),
        ("grpc: test.Api/Write, body: {cuont: '${input.x}'}", "did you mean `count`?"),
        ("grpc: test.Api/Write, body: {count: many}", "`body.count` must be an integer, but it is a string"),
        ("grpc: test.Api/Write, body: {count: ['${input.x}']}", "must be an integer, but it is a list"),
        (
            "grpc: test.Api/Echo, body: {items: [{count: '${input.x}'}, {name: a}]}",
            "`body.items[1]` is a `test.Item`",
        ),
        ("grpc: test.Api/Echo, body: {by_id: {1: {name: '${input.x}'}}}", "no field `name`"),
        ("grpc: test.Api/Echo, body: {items: {count: '${input.x}'}}", "must be a list"),
        ("grpc: test.Api/Echo, body: {colours: [REDD]}", "did you mean `RED`?"),
        ("grpc: test.Api/Echo, body: {word: a, number: 1}", "has both"),
        ("grpc: test.Api/Write, fail_when: '${reply.code != 0}'", "`test.Item` has no field `code`"),
    ];
    for (keys, expected) in cases {
        let problems = checked_step(keys, "1");
        assert!(problems.starts_with("error") && problems.contains(expected), "{keys}: {problems}");
    }
}

#[test]
fn reading_a_field_that_the_reply_lacks_is_an_error() {
    let cases = [
        ("", "steps.a.item.itemName", "did you mean `item_name`?"),
        ("", "steps.a.items[0].name", "`test.Item` has no field `name`"),
        ("", "steps.a.low > 0 && steps.a.hihg > 0", "did you mean `high`?"),
        (", for_each: [1]", "steps.a.map(reply, reply.hihg)", "did you mean `high`?"),
    ];
    for (keys, output, expected) in cases {
        let problems = checked_step(&format!("grpc: test.Api/Echo{keys}"), output);
        assert!(problems.starts_with("error") && problems.contains(expected), "{output}: {problems}");
    }
}

#[test]
fn what_can_work_is_no_error() {
    let cases = [
        (
            "body: {word: '${input.x}', number: '${input.x}', items: '${input.x}', extra: {any: '${input.x}'}}",
            "1",
        ),
        (
            "body: {item: {itemName: 'no. ${input.x}'}, at: '${input.x}', flag: null}",
            "steps.a.extra.any.thing",
        ),
        ("fail_when: '${has(reply.code) && reply.code != 0}'", "steps.a.by_id['1'].count"),
        ("fallback: {is_down: true}", "info.a.outcome == 'degraded' && steps.a.is_down"),
        ("accept_status: 404", "info.a.status == 404 ? steps.a.message : steps.a.?later"),
    ];
    for (keys, output) in cases {
        assert_eq!(
            checked_step(&format!("grpc: test.Api/Echo, read_only: true, {keys}"), output),
            "",
            "{keys}"
        );
    }
    assert_eq!(checked_step("grpc: test.Api/Read, hedge: 10ms", "steps.a.count"), "");
}

#[test]
fn a_wrong_service_is_an_error() {
    let cases = [
        ("url: 'grpc://a:1'", "the service `api` has none"),
        ("url: 'grpc://a:1', proto: []", "must be a path"),
        ("url: 'https://a', proto: kinds.proto", "must begin with `grpc://`"),
        ("url: 'grpc://a:1/v1', proto: kinds.proto", "only a host and a port"),
        ("url: 'grpc://${run.id}', proto: kinds.proto", "from the file or from `env`"),
        ("url: 'grpc://a:1', proto: absent.proto", "cannot read"),
        ("url: 'grpc://a:1', proto: flow.yaml", "is not a descriptor set"),
    ];
    for (service, expected) in cases {
        let flow =
            format!("services: {{api: {{{service}}}}}\nsteps: {{a: {{service: api, grpc: test.Api/Read}}}}");
        let problems = checked(&[("flow.yaml", &flow), ("kinds.proto", PROTO)]);
        assert!(problems.contains(expected), "{service}: {problems}");
    }
    assert!(checked(&[("flow.yaml", "steps: {a: {grpc: a.B/C}}")]).contains("`grpc` needs a `service`"));
}
