//! Reading and writing JSON, JSON Lines, XML, hexadecimal, base64 and URL encoding.

use crate::*;

#[test]
fn json_keeps_its_order_and_digits() {
    check(&[
        (r#"parseJson(' {"z": 19.90, "a": [1e400]} ')"#, r#"{"z":19.90,"a":[1e400]}"#),
        (
            r"[parseJson(b'\xef\xbb\xbf[1]'), parseJson('null'), parseJson(toJson(item)).big]",
            "[[1],null,18446744073709551615]",
        ),
        (
            "toJson({'z': item.price, 'b': b'hi', 't': timestamp(0)})",
            r#""{\"z\":19.90,\"b\":\"aGk=\",\"t\":\"1970-01-01T00:00:00Z\"}""#,
        ),
        ("[toJson('a'), toJson(null)]", r#"["\"a\"","null"]"#),
        (r#"parseJsonLines('{"a": 1.0}\r\n\n 2\n')"#, r#"[{"a":1.0},2]"#),
        (r"[parseJsonLines(''), parseJsonLines(b'[]')]", "[[],[[]]]"),
    ]);
    check_failures(&[
        ("parseJson('{} x')", "`parseJson` failed: trailing characters at line 1 column 4"),
        (r"parseJson(b'\xff')", "not UTF-8"),
        ("parseJson(item)", "does not apply to an object"),
        (r"parseJsonLines('1\n\n{')", "in line 3, EOF while parsing an object at column 1"),
        (
            "parseJson(range(129).map(x, '[').join() + range(129).map(x, ']').join())",
            "nest more than 128 deep",
        ),
    ]);
}

#[test]
fn an_xml_element_is_an_object_or_its_text() {
    check(&[
        (
            r#"parseXml('<?xml version="1.0" encoding="GBK"?>\n<s:o id="7">\n <!-- c --><n>库</n>\n <l>1</l><e/><l k="a&amp;b">2</l></s:o>\n')"#,
            r##"{"s:o":{"@id":"7","n":"库","l":["1",{"@k":"a&b","#text":"2"}],"e":""}}"##,
        ),
        (r"parseXml('<a> x &lt;&#x41;&#66;\r\n<![CDATA[<&amp;>]]> </a>').a", r#"" x <AB\n<&amp;> ""#),
        ("parseXml('<p>a <b>b</b> c</p>')", r##"{"p":{"b":"b","#text":"a  c"}}"##),
        (
            "parseXml('<!DOCTYPE a SYSTEM \"a.dtd\"><a><i>1</i><j>2</j></a>', ['i'])",
            r#"{"a":{"i":["1"],"j":"2"}}"#,
        ),
        ("parseXml('<a b=\"1\"/>').a.`@b`", r#""1""#),
    ]);
}

#[test]
fn xml_bytes_are_read_in_the_encoding_that_they_name() {
    check(&[
        (r#"parseXml(b'<?xml version="1.0" encoding="GBK"?><a>\xbf\xe2</a>').a"#, r#""库""#),
        (r#"parseXml(b"<?xml version='1.0' encoding='ISO-8859-1'?><a>\xe9</a>").a"#, r#""é""#),
        (r#"parseXml(b'<?xml version="1.0" encoding="utf-16"?><a>\xc3\xa9</a>').a"#, r#""é""#),
        (r"parseXml(b'\xff\xfe<\x00a\x00>\x00\x93\x5e<\x00/\x00a\x00>\x00').a", r#""库""#),
        (r"parseXml(b'\xef\xbb\xbf<a>\xc3\xa9</a>').a", r#""é""#),
    ]);
    check_failures(&[
        (r"parseXml(b'<a>\xe9</a>')", "not valid UTF-8"),
        (r#"parseXml(b'<?xml version="1.0" encoding="klingon"?><a/>')"#, "`klingon` is not known"),
    ]);
}

#[test]
fn bad_xml_is_refused() {
    check_failures(&[
        (
            r#"parseXml('<!DOCTYPE a [<!ENTITY e "x">]>\n<a>&e;</a>')"#,
            "`&e;` is not one of the five that XML has built in, at line 2",
        ),
        (r#"parseXml('<a b="&e;"/>')"#, "`parseXml` failed"),
        ("parseXml('<a><b></a>')", "expected `</b>`"),
        ("parseXml('<a><b>1</b>')", "`a` is not closed"),
        ("parseXml('<a>1 & 2</a>')", "`parseXml` failed"),
        (r#"parseXml('<a b="1" b="2"/>')"#, "`b` is given twice"),
        (r#"parseXml('<a id="1"><@id>2</@id></a>')"#, "`@id` is not a name"),
        ("parseXml('')", "must be one element"),
        ("parseXml('<a/><a/>')", "must be one element"),
        ("parseXml('<a/> x')", "must be one element"),
        ("parseXml(range(129).map(x, '<a>').join())", "nest more than 128 deep"),
    ]);
}

#[test]
fn text_is_encoded_and_decoded() {
    check(&[
        (r"[hex('é'), hex(b'\x00\xff'), hex.decode('00Ff') == b'\x00\xff']", r#"["c3a9","00ff",true]"#),
        (r"[base64url.encode(b'\xfb\xff'), base64url.decode('-_8=') == b'\xfb\xff']", r#"["-_8",true]"#),
        (
            r"[urlEncode('a b+/é~'), urlEncode(b'\xff'), urlEncode(1.50)]",
            r#"["a%20b%2B%2F%C3%A9~","%FF","1.50"]"#,
        ),
        ("[urlDecode('a%20b%2B%c3%a9'), urlDecode('a+b 100%')]", r#"["a b+é","a+b 100%"]"#),
    ]);
    check_failures(&[
        ("hex.decode('abc')", "not pairs of hexadecimal digits"),
        ("urlDecode('%ff')", "not UTF-8"),
        ("urlEncode(null)", "does not apply to null"),
    ]);
}

#[test]
fn what_is_encoded_is_not_encoded_again() {
    for (syntax, text, expected) in [
        (Syntax::Form, "a=${urlEncode('x y')}&b=${toJson([1])}", "a=x%20y&b=%5B1%5D"),
        (Syntax::Form, "${'a=' + urlEncode('x y')}", "a=x%20y"),
        (
            Syntax::JsonLines,
            r#"{"a": ${toJson([1])}, "b": "${toJson(['x'])}"}"#,
            r#"{"a": [1], "b": "[\"x\"]"}"#,
        ),
        (Syntax::JsonLines, r#"${'{"a":' + toJson('1') + '}'}"#, r#"{"a":"1"}"#),
        (
            Syntax::Markup(Dialect::Html),
            "<script>f(${toJson(['<'])})</script>",
            r#"<script>f(["\u003c"])</script>"#,
        ),
        (Syntax::Markup(Dialect::Xml), "<a>${toJson('<')}</a>", "<a>&quot;&lt;&quot;</a>"),
    ] {
        assert_eq!(render(syntax, text), Ok(expected.into()), "{text}");
    }
}

#[test]
fn no_encoding_can_use_up_the_machine() {
    let doubled = |function: &str| format!("['\"%']{}", format!(".map(x, {function})").repeat(21));
    let many = |text: &str| format!("range(3000).map(x, '{text}').join()");
    check_errors(
        EvalLimits { expression_work: 200_000, value_size: 1 << 20 },
        &[
            (&doubled("hex(x)"), "value-size limit"),
            (&doubled("toJson(x)"), "value-size limit"),
            (&doubled("urlEncode(x + x)"), "value-size limit"),
            (&doubled("'%x'.format([x])"), "value-size limit"),
            (&format!("parseXml('<a>' + {} + '</a>')", many("<b/><b/>")), "value-size limit"),
            (&format!("parseJsonLines({})", many(r"1\n1\n1\n")), "value-size limit"),
            (
                &format!("cel.bind(text, {}, range(1000).map(x, sha256(text)))", many("ab")),
                "expression-work limit",
            ),
        ],
    );
}
