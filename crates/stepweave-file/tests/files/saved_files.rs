//! Files as people save and type them.

use crate::{loader, result, run};

const CLEAN: &str = "steps:
  库存:
    call: slow
    with: 10
    timeout: 1500ms
  check-stock:
    when: ${steps.库存 > 0}
    value: |
      two
      lines
output: [\"${steps.库存}\", \"${steps.check-stock}\"]
";

#[tokio::test(start_paused = true)]
async fn every_way_of_saving_gives_the_same_result() {
    let json = "{\n\t\"steps\": {\"\\u5e93\\u5b58\": {\"call\": \"slow\", \"with\": 10, \"x-note\": \"\\ud83d\\ude00\\/\"},\n\t\
        \"check-stock\":{\"value\":\"two\\nlines\\n\"}},\n\t\"output\": \"${[steps['库存'], steps['check-stock']]}\"\n}";
    let merged = CLEAN
        .replace("steps:\n", "x-usual: &usual {call: slow, with: 99}\nsteps:\n")
        .replace("call: slow\n", "<<: *usual\n");
    let utf16: Vec<_> = format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts = [
        CLEAN.into(),
        format!("\u{feff}{CLEAN}"),
        CLEAN.replace('\n', "\r\n"),
        format!("# a comment\n---\n{}\n...\n", CLEAN.trim_end()),
        format!("{CLEAN}---\n"),
        CLEAN.replace("1500ms", "1500 ms"),
        CLEAN.replace("1500ms", "1.5s"),
        CLEAN.replace("when: ", "when: >\n      "),
        merged,
        json.into(),
    ];
    let folder = tempfile::tempdir().unwrap();
    for (index, bytes) in texts.into_iter().map(String::into_bytes).chain([utf16]).enumerate() {
        let path = folder.path().join(format!("flow {index}.yml"));
        std::fs::write(&path, bytes).unwrap();
        let flow = loader().load(&path).unwrap();
        assert_eq!(
            (flow.name(), &*result(&flow.run(&()).unwrap().await)),
            (&*format!("flow {index}"), r#"[10,"two\nlines\n"]"#)
        );
    }
}

#[tokio::test]
async fn only_what_json_calls_a_number_or_a_boolean_is_one() {
    let flow = "output: [no, on, 01234, 1_000, 0x1F, +86138, 12:30, 2026-01-01, .inf, '7', !!str 7, 7, -1.50, True, ~]";
    let expected = r#"["no","on","01234","1_000","0x1F","+86138","12:30","2026-01-01",".inf","7","7",7,-1.50,true,null]"#;
    assert_eq!(result(&run(flow, "{}").await), expected);
}

#[tokio::test]
async fn a_hyphen_is_a_minus_unless_it_makes_a_name() {
    let flow = "
input: {user-id: {type: integer, default: 100}}
steps: {a: {value: 5}, a-b: {value: 7}, 2nd: {value: 9}}
output: ${[steps.a-1, steps.a-b, steps.a-b-steps.a, input.user-id-1, steps.2nd]}
";
    assert_eq!(result(&run(flow, "{}").await), "[4,7,2,99,9]");
}

#[test]
fn a_file_in_another_encoding_is_refused_by_line() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("gbk.yaml"), b"name: a\noutput: \xbf\xe2\xb4\xe6\n").unwrap();
    let error = loader().load(folder.path().join("gbk.yaml")).unwrap_err().to_string();
    assert!(error.ends_with("gbk.yaml: line 2 is not UTF-8 text; save it as UTF-8"), "{error}");
}

#[tokio::test]
async fn comments_and_nulls_that_are_meant_are_left_alone() {
    let flow = "
output: #the result
  a: 1 #one
  b: x # was ${input.b}
  c: # none
  'd' :
  e: {f: , \"g\": null, h: ~}
  i: 'Order #${1}' #${2}
";
    let expected = r#"{"a":1,"b":"x","c":null,"d":null,"e":{"f":null,"g":null,"h":null},"i":"Order #1"}"#;
    assert_eq!(result(&run(flow, "{}").await), expected);
}
