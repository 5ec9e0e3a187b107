//! Bytes are values, and are base64 wherever they must be text.

use crate::*;

#[test]
fn bytes_stay_bytes_at_any_depth() {
    let value = compile(r"[{'a': b'\xff' + bytes('é')}]").unwrap().evaluate(&Item(EvalLimits::default()));
    let bytes = Value::bytes([0xff, 0xc3, 0xa9]);
    assert_eq!(value, Ok(Value::list([Value::object([("a", bytes.clone())])])));
    assert_eq!((&*bytes.to_text(), &*bytes.to_string()), ("/8Op", r#""/8Op""#));
    check(&[
        (
            r"[size(b'\xff\x00'), type(b'') == bytes, b'hi' == 'aGk=', string(b'\xc3\xa9')]",
            r#"[2,true,false,"é"]"#,
        ),
        ("[b'hi', 'aGk=', b'hi'].distinct().size()", "2"),
    ]);
    check_failures(&[
        (r"string(b'a\xff')", "not UTF-8 text, from offset 1"),
        ("'a' + b'b'", "convert one with `bytes`, `string`, `hex` or `base64.encode`"),
    ]);
}

#[test]
fn only_the_strings_that_were_bytes_become_bytes_again() {
    let lookalike = Value::parse(r#"{"a": "/wA=", "1": true}"#).unwrap();
    let file = Value::object([("a", Value::bytes([255, 0])), ("", Value::bytes([]))]);
    let value = Value::list([lookalike.clone(), file, "/wA=".into()]);
    let layout = value.bytes_layout().unwrap();
    assert_eq!(layout.to_string(), r#"{"1":{"a":true,"":true}}"#);
    assert_eq!(value.to_string(), r#"[{"a":"/wA=","1":true},{"a":"/wA=","":""},"/wA="]"#);

    let parsed = Value::parse(&value.to_string()).unwrap();
    assert_ne!(parsed, value);
    assert_eq!(parsed.with_bytes_at(&layout), value);
    assert_eq!(lookalike.bytes_layout(), None);
}

#[test]
fn a_run_of_version_1_still_gets_base64() {
    struct Version1;

    impl Lookup for Version1 {
        fn get(&self, _: &Name) -> Value {
            Value::Null
        }

        fn eval_limits(&self) -> EvalLimits {
            EvalLimits::default()
        }

        fn is_version_1(&self) -> bool {
            true
        }
    }
    assert_eq!(compile("[b'hi']").unwrap().evaluate(&Version1), Ok(Value::list(["aGk=".into()])));
}

#[test]
fn bytes_are_no_way_around_escaping() {
    let (xml, html) = (Syntax::Markup(Dialect::Xml), Syntax::Markup(Dialect::Html));
    for syntax in [xml, html] {
        let error = render(syntax, "${bytes('<a>' + item.name + '</a>')}").unwrap_err();
        assert!(error.to_string().contains("raw(…)"), "{error}");
        assert_eq!(render(syntax, r"${raw(b'<\xff')}"), Ok(Value::bytes(*b"<\xff")));
        assert_eq!(render(syntax, "<a>${b'<b>'}${raw(b'<b/>')}</a>"), Ok("<a>PGI+<b/></a>".into()));
        assert!(render(syntax, r"<a>${raw(b'\xff')}</a>").unwrap_err().to_string().contains("not UTF-8"));
    }
    assert_eq!(render(xml, "${base64.decode('PGEvPg==')}"), Ok(Value::bytes(*b"<a/>")));
}
