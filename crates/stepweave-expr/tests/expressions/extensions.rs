//! CEL's extensions, and our own functions on objects.

use crate::*;

#[test]
fn fields_are_picked_and_omitted_in_the_objects_order() {
    check(&[
        ("pick(item, ['none', 'price', 'absent'])", r#"{"price":19.90,"none":null}"#),
        (
            "[omit(item.rows[0], ['z', 'absent']), item.rows[0].omit('a'), pick(item, [])]",
            r#"[{"a":1.50},{"z":2},{}]"#,
        ),
        ("[item.`first-name`, has(item.`a.b`), item.?`x/y`]", r#"["Bo",false,null]"#),
    ]);
    check_failures(&[
        ("pick(item, [1])", "needs a list of names"),
        ("omit(null, ['a'])", "does not apply to null"),
    ]);
}

#[test]
fn loops_take_an_index_or_a_key() {
    check(&[
        ("item.rows.transformList(i, row, [i, row.z])", "[[0,2],[1,1]]"),
        ("item.rows[0].transformList(key, x, x < 2, key + string(x))", r#"["a1.50"]"#),
        ("item.rows[0].transformMap(key, x, x * 2)", r#"{"z":4,"a":3.00}"#),
        ("['a', 'b'].transformMap(i, x, i > 0, x)", r#"{"1":"b"}"#),
        ("item.rows.transformMapEntry(i, row, {row.z: i})", r#"{"2":0,"1":1}"#),
        (
            "[[0, 1].all(i, x, i == x), {'a': 1}.exists(k, x, x > 1), [4, 1].existsOne(i, x, i == x)]",
            "[true,false,true]",
        ),
        (
            "[[7], [8, 9]].transformList(i, row, row.transformList(j, x, [i, j, x].join()))",
            r#"[["007"],["108","119"]]"#,
        ),
    ]);
    check_failures(&[
        ("[1, 2].transformMapEntry(i, x, {'k': x})", "`k` is given twice"),
        ("[1].transformMapEntry(i, x, x)", "needs an object for each item"),
        ("[1].all(x, x, true)", "takes a variable"),
        ("[1].transformList(x, x)", "takes two variables"),
    ]);
}

#[test]
fn a_value_can_be_bound_to_a_name() {
    check(&[
        ("cel.bind(n, item.n + 1, cel.bind(n, n * n, [1].map(x, x + n)))", "[17]"),
        (
            "[item.?n.optMap(n, n + 1), item.?nope.optMap(n, n + 1), item.?rows.optFlatMap(r, r[?5]).z]",
            "[4,null,null]",
        ),
        ("[optional.of(1), optional.none().orValue(2), optional.of({}).a.b]", "[1,2,null]"),
        (
            "[0.0, '', b'', [], {}, false, duration('0'), 'a'].map(x, optional.ofNonZeroValue(x)).unwrapOpt()",
            r#"["a"]"#,
        ),
        ("[[1]].map(math, math.size())", "[1]"),
    ]);
}

#[test]
fn what_is_read_through_a_variable_counts_as_read_from_its_name() {
    let paths = |text| {
        let expression = compile(text).unwrap();
        let path = |found: &Use<'_>| {
            Vec::from_iter(found.required_path.iter().map(|key| key.as_deref().unwrap_or("*"))).join(".")
        };
        Vec::from_iter(expression.uses().iter().map(path))
    };
    assert_eq!(paths("cel.bind(x, item, x.a.b + x.?c)"), ["a.b", ""]);
    assert_eq!(paths("cel.bind(x, item, x == null ? 0 : x.a)"), ["", ""]);
    assert_eq!(paths("item.optMap(x, x.a)"), [""]);
    assert_eq!(paths("cel.bind(y, 1, item.transformList(i, x, x.a + i.b + y.c))"), ["*", "*.a"]);
}

#[test]
fn lists_have_ends_depth_and_set_operations() {
    check(&[
        ("[item.rows.first().z, item.rows.last().z, [].first().z, lists.range(2)]", "[2,1,null,[0,1]]"),
        ("[[1, [2, [3]]].flatten(0), [1, [2, [3]]].flatten(9)]", "[[1,[2,[3]]],[1,2,3]]"),
        (
            "[sets.contains([1, [2]], [[2.0], 1]), sets.contains([1], [1, 2]), sets.contains([], [])]",
            "[true,false,true]",
        ),
        (
            "[sets.equivalent([1, 1, 2], [2, 1]), sets.intersects([1], ['1']), sets.intersects([1, 2], [2])]",
            "[true,false,true]",
        ),
    ]);
    check_failures(&[("[].flatten(-1)", "at least 0")]);
}

#[test]
fn math_is_exact() {
    check(&[
        ("[math.greatest(1, item.price), math.least([3, 2.50]), math.abs(-1.50)]", "[19.90,2.50,1.50]"),
        (
            "[math.ceil(2.01), math.floor(-2.01), math.round(2.5), math.trunc(-2.99), math.ceil(7)]",
            "[3.0,-3.0,3.0,-2.0,7]",
        ),
        (
            "[math.sign(-0.001), math.sign(0), math.isNaN(1.5), math.isInf(1e999), math.isFinite(1)]",
            "[-1.0,0,false,false,true]",
        ),
        (
            "[math.sqrt(49), math.sqrt(0.0144), math.sqrt(0), math.sqrt(2)]",
            "[7.0,0.12,0.0,1.4142135623730950488016887242]",
        ),
        ("[math.bitAnd(item.big, 6), math.bitOr(8, 1.0), math.bitXor(-1, 5), math.bitNot(5)]", "[6,9,-6,-6]"),
        (
            "[math.bitShiftLeft(3, 63), math.bitShiftLeft(-3, 1), math.bitShiftLeft(3, 64)]",
            "[9223372036854775808,-6,0]",
        ),
        (
            "[math.bitShiftRight(-1, 60), math.bitShiftRight(-1, 0), math.bitShiftRight(item.big, 63)]",
            "[15,-1,1]",
        ),
    ]);
    check_failures(&[
        ("math.sqrt(-1)", "negative"),
        ("math.sqrt(1e9999)", "out of range"),
        ("math.bitOr(0.5, 1)", "must be an integer"),
        ("math.bitShiftLeft(item.big + 1, 1)", "at most 64 bits"),
        ("math.bitShiftRight(1, -1)", "negative number of bits"),
        ("math.ceil('1')", "does not apply to a string"),
    ]);
}

#[test]
fn format_is_exact_whether_or_not_its_string_is_quoted() {
    for (template, values, expected) in [
        ("%s has %s, 5%%", "[item.name, item.price]", "Ann has 19.90, 5%"),
        (
            "%.2f %.2f %.2f %.0f %f",
            "[2.675, 2.665, -0.001, 0.5, item.big]",
            "2.68 2.66 0.00 0 18446744073709551615.000000",
        ),
        ("%.1e %e %.0e %.2e", "[9.96, 0, -0.00025, 1e400]", "1.0e+01 0.000000e+00 -2e-04 1.00e+400"),
        ("%d %x %X %o %b %b %x", "[3.00, -255, b'\\xab', 8, 6, false, 'é']", "3 -ff AB 10 110 0 c3a9"),
        ("%s", "[{'b': [b'x', null], 'a': duration('1m')}]", "{a: 60s, b: [x, null]}"),
        ("", "[]", ""),
    ] {
        for template in [format!("'{template}'"), format!("dyn('{template}')")] {
            check(&[(&format!("{template}.format({values})"), &format!("{expected:?}"))]);
        }
    }
    for text in ["'%5d'.format([1])", "'%.101f'.format([1])", "'%s %s'.format([1])", "'50%'.format([])"] {
        assert!(compile(text).is_err(), "{text}");
    }
    check_failures(&[
        ("'%x'.format([1.5])", "`%x` does not apply to a decimal number"),
        ("'%f'.format(['1'])", "`%f` does not apply to a string"),
        ("dyn('%s').format([])", "more clauses than the list has values"),
        ("'%s%s%s'.format(item.rows)", "is a list of 2"),
    ]);
    check(&[(r#"[strings.quote('a"\n'), 'añb'.reverse()]"#, r#"["\"a\\\"\\n\"","bña"]"#)]);
}

#[test]
fn values_are_escaped_in_markup_that_format_or_a_binding_writes() {
    for text in [
        "${'<a>%s</a>'.format([item.name + '<'])}",
        "${cel.bind(name, item.name + '<', '<a>' + name + '</a>')}",
        "${['<'].transformList(i, x, '<a>%s%s</a>'.format([item.name, x])).join()}",
        "<a>${item.name.optMap(name, name + '<')}</a>",
    ] {
        assert_eq!(render(Syntax::Markup(Dialect::Xml), text), Ok("<a>Ann&lt;</a>".into()), "{text}");
    }
    let field =
        template(r#"${'{"to": "%s"}'.format(['"'])}"#).render_escaped(None, &Item(EvalLimits::default()));
    assert_eq!(field, Ok(r#"{"to": "\""}"#.into()));
}

#[test]
fn addresses_are_checked_against_ranges() {
    check(&[
        (
            "[ip('2001:0DB8:0::1'), ip('::ffff:a00:1'), ip.isCanonical('::0:1'), ip('::1').family()]",
            r#"["2001:db8::1","10.0.0.1",false,6]"#,
        ),
        (
            "[isIP('10.0.0.256'), isIP('010.0.0.1'), isCIDR('10.0.0.0/33'), isCIDR('10.0.0.0/+8'), isCIDR('::/0')]",
            "[false,false,false,false,true]",
        ),
        (
            "['10.1.255.9', '10.2.0.0', '::a01:1', '::ffff:a01:1'].map(x, cidr('10.1.2.3/16').containsIP(x))",
            "[true,false,false,true]",
        ),
        ("['10.1.0.0/16', '10.0.0.0/7'].map(x, cidr('10.0.0.0/8').containsCIDR(x))", "[true,false]"),
        (
            "cel.bind(c, cidr('10.1.2.3/12'), [c.masked(), c.ip(), c.prefixLength(), '0.0.0.0/0'.containsIP('9.9.9.9')])",
            r#"["10.0.0.0/12","10.1.2.3",12,true]"#,
        ),
        (
            "['10.0.0.1', '127.0.0.2', 'fe80::2', 'ff02::2'].map(x, x.isGlobalUnicast())",
            "[true,false,false,false]",
        ),
    ]);
    check_failures(&[("ip('host')", "not an IP address"), ("cidr('10.0.0.0')", "not a range")]);
}
