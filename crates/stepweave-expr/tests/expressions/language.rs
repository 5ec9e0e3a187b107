//! The core of the language: numbers, fields, lists, errors and limits.

use crate::*;

#[test]
fn integers_are_exact_and_mix_with_decimals() {
    check(&[
        ("item.n + 1", "4"),
        ("item.n * 0.5", "1.5"),
        ("item.big - 1", "18446744073709551614"),
        ("9007199254740993 > 9007199254740992.0", "true"),
        ("[7 / 2, 7.0 / 2, -7 % 3, -item.n, 1u + 1]", "[3.5,3.5,-1,-3,2]"),
        (
            "[1 == 1.0, 2 in [1.0, 2.0], 'n' in item, {'a': 1, 'b': 2} == {'b': 2, 'a': 1}]",
            "[true,true,true,true]",
        ),
    ]);
}

#[test]
fn data_keeps_its_order_and_digits() {
    check(&[
        ("item.price", "19.90"),
        ("item.rows.sortBy(row, row.z)", r#"[{"z":1,"a":1e400},{"z":2,"a":1.50}]"#),
        ("{'z': item.big, 'a': string(item.price)}", r#"{"z":18446744073709551615,"a":"19.90"}"#),
        ("item.rows[0].map(key, key)", r#"["z","a"]"#),
        ("merge(item.rows[0], null, {'m': 0, 'z': 9})", r#"{"z":9,"a":1.50,"m":0}"#),
    ]);
}

#[test]
fn any_field_can_be_reached() {
    check(&[
        ("[item['first-name'], item.名, item.?名.value(), item.in, item.n-1]", r#"["Bo",1,1,2,2]"#),
        ("item.rows.map(行, 行.z)", "[2,1]"),
        ("item.cut.startsWith('a')", "true"),
        ("'item.名 _n0'", r#""item.名 _n0""#),
    ]);
}

#[test]
fn what_may_be_missing_can_be_guarded() {
    check(&[
        ("[has(item.n), has(item.nope), has(item.none.deep)]", "[true,false,false]"),
        (
            "[item.?nope.deep.orValue(0), item.?none.orValue(1), item.none.orValue(2), item.rows[?5].orValue(3)]",
            "[0,1,2,3]",
        ),
        ("{'a': item.?nope, ?'b': item.?nope, 'c': [?item.?n, ?item.?nope]}", r#"{"a":null,"c":[3]}"#),
        (
            "[item.nope || true, false && item.nope, item.rows.exists(row, 1 / (row.z - 2) == -1)]",
            "[true,false,true]",
        ),
    ]);
}

#[test]
fn the_list_functions_work() {
    check(&[
        ("[sum([]), sum([1, 2]), sum([1, 0.5]), min(3, 1), max([1, 2.5])]", "[0,3,1.5,1,2.5]"),
        (
            "[round(2.5), round(-2.5), round(1.005, 2), round(3 * 19.99, 2), round(7, 2)]",
            "[3,-3,1.01,59.97,7]",
        ),
        ("[range(3), range(1, 3), range(5, 0, -2), range(0), range(3, 1)]", "[[0,1,2],[1,2],[5,3,1],[],[]]"),
        (
            "[chunk(range(5), 2), chunk([], 2), flatten([[1], [], 2, [[3]]])]",
            "[[[0,1],[2,3],[4]],[],[1,2,[3]]]",
        ),
        ("[3, 1, 3.0, 2].distinct().sort().reverse().slice(0, 2).join('-')", r#""3-2""#),
        (
            "[range(5).map(x, x > 2, x * 2), [1, 2].all(x, x > 0), [1, 1].exists_one(x, x == 1)]",
            "[[6,8],true,false]",
        ),
        ("[[1, 2], [3]].map(x, x.map(y, size(x) * 10 + y))", "[[21,22],[13]]"),
    ]);
}

#[test]
fn the_standard_functions_work() {
    check(&[
        (
            "[size('库存'), 'a,b'.split(','), ' x '.trim().upperAscii(), 'abc'.substring(1), 'aa'.replace('a', 'b')]",
            r#"[2,["a","b"],"X","bc","bb"]"#,
        ),
        (
            "[item.name.contains('nn'), item.name.matches('^A.*n$'), 'abc'.indexOf('c'), 'abc'.charAt(0)]",
            r#"[true,true,2,"a"]"#,
        ),
        (
            "[int('18446744073709551615'), int(2.9), double('1.5'), string(1.5), bool('true'), uint(3)]",
            r#"[18446744073709551615,2,1.5,"1.5",true,3]"#,
        ),
        (
            "[base64.encode('hi'), string(base64.decode('aGk=')), b'hi', type(1) == int, type(item)]",
            r#"["aGk=","hi","aGk=",true,"map"]"#,
        ),
        ("timestamp('2026-01-31T23:00:00Z') + duration('2h')", r#""2026-02-01T01:00:00Z""#),
        (
            "[timestamp('2026-01-31T23:00:00Z').getDate('Asia/Shanghai'), duration('1m') > duration('1s')]",
            "[1,true]",
        ),
    ]);
}

#[test]
fn an_error_says_what_was_read_and_what_was_found() {
    check_errors(
        EvalLimits::default(),
        &[
            ("item.nme", "`item` has no field `nme` (did you mean `name`?), in `${item.nme}` (test)"),
            ("item.none.id", "`item.none` is null, so it has no field `id`"),
            ("item.rows[2]", "`item.rows` is a list of 2, so it has no item `2`"),
            ("item.rows[0.5]", "must be an integer"),
            ("item.name + 1", "`+` does not apply to a string and an integer"),
            ("item.n ? 1 : 2", "`item.n` is an integer, where true or false is needed"),
            ("1 / 0.0", "divides by zero"),
            ("item.rows[1].a * item.rows[1].a * item.rows[1].a", "out of range"),
            ("int('x')", "`int` failed"),
            ("[1, 'a'].sort()", "no order between"),
            ("chunk([1], 0)", "at least 1"),
            ("'a'.matches('(')", "is not a pattern"),
            ("sum([1], 2)", "wrong number of arguments"),
            ("1 +", "ends too soon"),
        ],
    );
}

#[test]
fn a_tab_cannot_be_written_into_tab_separated_values() {
    let item = Item(EvalLimits::default());
    let tab = Part::Expression(compile(r"item.name.replace('n', '\t')").unwrap());
    let row = Template::Interpolated(vec![tab]).render_text(Syntax::Tsv, &item, &|_| true);
    assert!(row.unwrap_err().to_string().contains("has a tab or a line break"));
}

#[test]
fn an_error_does_not_enlarge_a_result() {
    assert_eq!(size_of::<Result<Value, EvalError>>(), size_of::<Value>());
}

#[test]
fn an_expression_cannot_use_up_the_machine() {
    let doubling = format!("[1]{}", ".map(x, [x, x])".repeat(30));
    let growing = format!("['ab']{}", ".map(x, x.replace('', x))".repeat(8));
    check_errors(
        EvalLimits { expression_work: 1_000_000, value_size: 1 << 20 },
        &[
            ("range(1000000000000)", "value-size limit of 1 MiB"),
            ("[range(3000)].map(r, r.all(a, r.all(b, r.all(c, true))))", "expression-work limit"),
            ("size(range(1000000000000)) > 0 || true", "value-size limit"),
            (&doubling, "value-size limit"),
            (&growing, "value-size limit"),
            (&format!("{}1{}", "(".repeat(5000), ")".repeat(5000)), "nests more than"),
            (&format!("{}1{}", "[".repeat(5000), "]".repeat(5000)), "nests more than"),
            (&format!("1{}", "+1".repeat(5000)), "nests more than"),
            (&format!("item{}", ".a".repeat(5000)), "nests more than"),
            (&format!("{}1", "true?1:".repeat(2000)), "nests more than"),
            (&"1".repeat(20_000), "longer than"),
        ],
    );
}
