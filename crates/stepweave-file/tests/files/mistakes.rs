//! The messages that people read when a file is wrong.

use crate::{folder, loader};

fn errors(flow: &str) -> String {
    loader().load_text("flow.yaml", flow).unwrap_err().to_string()
}

#[test]
fn every_problem_is_shown_at_once() {
    let shown = errors(
        "name: order
deadlin: 5s
route: POST /orders/{skew}
input:
  sku: str
pools:
  catalog: {limit: 0}
steps:
  stock:
    get: ${env.URL}/stock/${input.skus}
    timeout: 300
    pool: catalogue
  锁定:
    post: http://${input.sku}.shop.test/locks
    body: ${summ(steps.stok.rows)}
    optional: yes
    hedge: 50ms
  idle:
    after: [stock, idel]
  both:
    value: ${item}
    get: /path
    when: input.sku == 'a'
output: ${info.stock.outcom}
",
    );
    // That action is listed only in a build with its feature.
    insta::assert_snapshot!(shown.replace(" `grpc`,", ""));
}

#[test]
fn an_expression_that_yaml_misreads_gets_its_line_and_a_hint_to_quote_it() {
    for line in [
        "value: ${a ? b : c}",
        "value: {id: ${input.id}}",
        "value: [${input.id}]",
        "value: ${'a #b'}",
        "value:\n    - ${a ? b : c}",
    ] {
        let error = errors(&format!("steps:\n  a:\n    {line}\n"));
        assert!(
            error.contains(line.lines().last().unwrap()) && error.contains("quote the whole value"),
            "{error}"
        );
    }
}

#[test]
fn each_mistake_names_its_cause() {
    for (flow, cause) in [
        ("", "the file is empty"),
        ("just text", "the file has no `steps`"),
        ("output: 1\n---\noutput: 2", "a second YAML document"),
        ("steps:\n\ta: {value: 1}", "indent with plain spaces"),
        ("name: a\noutput:\u{a0}1\ndeadline: 1s", "U+00A0"),
        ("name:\u{a0}a\noutput: 1", "the line above: U+00A0"),
        ("steps:\n  a:\n    value：1\n\n    timeout: 1s", "the line above: U+FF1A"),
        ("steps:\n  - a: {value: 1}", "leave out the `- `"),
        ("steps: {a: {value: 1}, a: {value: 2}}", "`a` is given twice"),
        ("steps: {a.b: {value: 1}}", "cannot be a step's name"),
        ("steps: {a: {value: 1, timeout: 1M}}", "a time such as"),
        ("steps: {a: {value: 1, timeout: 0s}}", "longer than zero"),
        ("steps: {a: {value: 1, timeout: '${1}s'}}", "cannot hold an expression"),
        ("steps: {a: {value: 1, retry: 0}}", "a whole number from 1"),
        ("steps: {a: {value: 1, retry: {when: '${run.id}'}}}", "sees `error` and `env`"),
        ("steps: {a: {value: 1, concurrency: 2}}", "only with `for_each`"),
        ("steps: {a: {value: 1, body: 2}}", "`body` does not go with `value`"),
        ("steps: {a: {value: 1, commit: true, undo: {value: 1}}}", "point of no return"),
        ("steps: {a: {value: 1, undo: {value: '${steps.a}'}}}", "sees its step's value as `result`"),
        ("steps: {a: {value: '${steps.b}'}}\non_failure: {b: {value: 1}}", "is an on_failure step"),
        ("steps: {a: {get: '${env.STEPWEAVE_UNSET}'}}", "`STEPWEAVE_UNSET` is not set"),
        ("steps: {a: {get: 'shop.test/a'}}", "must begin with `http://`"),
        ("steps: {a: {call: ecko}}", "did you mean `echo`?"),
        ("breakers: {b: {failure_rate: 50}}\noutput: 1", "a share such as `50%`"),
        ("output: !env HOME", "unknown YAML tag"),
        ("output: {{ name }}", "an expression is written `${…}`"),
        ("output: ${true and false}", "write `&&`"),
        ("output: \"${{id: 1}}\"", "quote an object's keys"),
        ("output: ${steps}", "must be followed by a name"),
        ("output: Order #${run.id} failed", "reads this as a comment"),
        ("output:\n  - Order #A-${run.id}", "reads this as a comment"),
        ("output:\n  channel: #alerts\n  a: 1", "reads this as a comment"),
        ("output: {count:0}", "`count: 0`"),
        ("output: {t: Hello, world}", "quote text that holds a comma"),
        ("output: {n: 1,000, m: 2}", "reads `000` as a key with no value"),
        ("output:\n  a:\n  \u{a0}\u{a0}b: 1", "begins with U+00A0"),
        ("steps:\n  a:\n    value：1", "U+FF1A"),
        (r#"steps: {a: {post: 'http://a.test', body: '{"a": "${1}"}'}}"#, "would not be escaped"),
        (r#"steps: {a: {post: 'http://a.test', body: '{"a": 1,}'}}"#, "not valid JSON"),
        (
            "steps: {a: {post: 'http://a.test', body: {a: 1}, headers: {Content-Type: application/x-www-form-urlencoded}}}",
            "write `form`",
        ),
        ("steps: {a: {value: 1, repeat: {while: false}, when: '${info.a.status == 1}'}}", "waits for itself"),
        ("steps: {a: {value: 1, depends_on: []}}", "did you mean `after`?"),
        ("steps: {a: {url: 'http://a.test'}}", "the method is the key"),
        ("output: ${{ run.id }}", "one pair of braces"),
        ("steps: {a: {value: 1}}\noutput: ${steps.a.first-name}", "`['first-name']`"),
        ("output: ${}", "the expression is empty"),
    ] {
        let error = errors(flow);
        assert!(error.contains(cause) && error.contains("flow.yaml:"), "{flow}: {error}");
    }
}

#[test]
fn a_json_file_is_read_as_json() {
    for (text, line) in
        [("{\"output\": {\"x\": 1\n\"y\":2}}", 2), ("{\"output\": [库]}", 1), ("{\"output\": 1\n", 2)]
    {
        let error = loader().load_text("flow.json", text).unwrap_err().to_string();
        assert!(error.contains("not valid JSON") && error.contains(&format!("flow.json:{line}")), "{error}");
    }
}

#[test]
fn a_flow_that_writes_at_any_depth_cannot_be_hedged() {
    let load = |method: &str| {
        let folder = folder(&[
            ("a.yaml", "steps: {x: {flow: b.yaml, hedge: 50ms}}"),
            ("b.yaml", "steps: {x: {flow: c.yaml}}"),
            ("c.yaml", &format!("steps: {{x: {{{method}: 'http://a.test'}}}}")),
        ]);
        loader().load(folder.path().join("a.yaml"))
    };
    load("get").unwrap();
    assert!(load("post").unwrap_err().to_string().contains("only reads can be hedged, and `b.yaml` writes"));
}

#[test]
fn a_cycle_is_shown_as_a_path() {
    let error = errors(
        "steps: {a: {value: '${steps.c}'}, b: {value: 1, after: a}, c: {value: 1, when: '${info.b.status == 1}'}}",
    );
    assert!(
        error.starts_with("error: these steps wait for each other in a cycle: a -> c -> b -> a"),
        "{error}"
    );
}

#[test]
fn nested_files_are_checked_with_their_parent() {
    let folder = folder(&[
        (
            "a.yaml",
            "steps: {x: {flow: b.yaml}, y: {flow: gone.yaml}, z: {flow: c.yaml, with: {idd: 1}, retry: 2}}",
        ),
        ("b.yaml", "steps: {x: {flow: ./a.yaml}}"),
        ("c.yaml", "{input: {id: integer}, steps: {x: {value: 1, commit: true}}}"),
    ]);
    let error = loader().load(folder.path().join("a.yaml")).unwrap_err().to_string();
    for cause in [
        "cycle: a.yaml -> b.yaml -> a.yaml",
        "cannot read",
        "has no input `idd`",
        "needs the input `id`",
        "a commit of its own",
    ] {
        assert!(error.contains(cause), "{cause}: {error}");
    }
}

proptest::proptest! {
    #![proptest_config(proptest::prelude::ProptestConfig { failure_persistence: None, ..proptest::prelude::ProptestConfig::with_cases(400) })]

    #[test]
    fn a_damaged_file_loads_or_gets_a_message(edits in proptest::collection::vec((0..1400usize, 0..6usize, r#"[-$\{\}\[\]:'"&*!|>#\\\n\t 库.?]{0,3}"#), 1..4)) {
        let mut text = include_str!("../../../../examples/data-sync.yaml").to_owned();
        for (at, removed, added) in edits {
            text.replace_range(text.floor_char_boundary(at)..text.floor_char_boundary(at + removed), &added);
        }
        if let Err(error) = loader().env("SHOP_URL", "http://127.0.0.1").load_text("flow.yaml", &text) {
            proptest::prop_assert!(error.to_string().contains("flow.yaml:"));
        }
    }
}
