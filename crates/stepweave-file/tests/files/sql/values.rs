//! Values on their way into a database and out of it.

use stepweave_file::Limits;

use super::SERVICES;
use super::database::{Database, assert_has};
use crate::result;

#[tokio::test]
#[ignore = "needs PostgreSQL and MariaDB"]
async fn what_is_written_is_read_back_exactly() {
    for db in Database::both() {
        let (time, bytes) = db.choose(("timestamp", "bytea"), ("datetime(6)", "blob"));
        let columns = format!(
            "big bigint, exact numeric(40, 20), words text, doc json, at {time}, day date, flag boolean, data {bytes}, \
             ratio float8, absent int"
        );
        db.create("round_trip", &columns).await;
        let flow = r#"
steps:
  row:
    value:
      big: 9223372036854775807
      exact: -12345678901234567890.00000000000000000010
      words: "'); drop table round_trip; -- \\ ? $1 库 😀"
      doc: {a: [1, 12345678901234567890.10, null]}
      at: 2026-03-01T11:00:00.123456+02:00
  write:
    service: db
    sql: >
      insert into round_trip values (${steps.row.big}, ${steps.row.exact}, ${steps.row.words}, ${steps.row.doc},
      ${steps.row.at}, ${'2026-03-01'}, ${true}, ${b'\xff\x00'}, ${0.1}, ${null})
  read: {service: db, sql: select * from round_trip, rows: one, read_only: true, after: write}
output: ["${steps.read}", "${steps.read.data == b'\\xff\\x00'}", "${info.write.count}", "${info.read.count}"]
"#;
        // MySQL's `JSON` keeps a fraction as a double.
        let in_json =
            if db.is_mysql_itself().await { "1.2345678901234567e19" } else { "12345678901234567890.10" };
        assert_eq!(
            result(&db.run(flow).await),
            concat!(
                r#"[{"big":9223372036854775807,"exact":-12345678901234567890.00000000000000000010,"#,
                r#""words":"'); drop table round_trip; -- \\ ? $1 库 😀","doc":{"a":[1,12345678901234567890.10,null]},"#,
                r#""at":"2026-03-01T09:00:00.123456Z","day":"2026-03-01","flag":true,"data":"/wA=","ratio":0.1,"#,
                r#""absent":null},true,1,0]"#
            )
            .replace("12345678901234567890.10", in_json)
        );
        assert_eq!(
            db.query("select exact - ${0.00000000000000000001} as n from round_trip where exact < ${-1.5}")
                .await,
            r#"[{"n":-12345678901234567890.00000000000000000011}]"#
        );
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL and MariaDB"]
async fn each_type_of_postgres_has_its_form() {
    let db = Database::postgres();
    db.execute(&["drop type if exists pair, mood", "create type mood as enum ('calm')"]).await;
    db.execute(&["create type pair as (m mood, n int)"]).await;
    for (sql, value) in [
        ("0::numeric", "0"),
        ("0.00001200::numeric", "0.00001200"),
        ("1e12::numeric", "1000000000000"),
        ("-10000.5::numeric", "-10000.5"),
        ("'NaN'::numeric", r#""NaN""#),
        ("0.1::float4", "0.1"),
        ("'-infinity'::float8", r#""-Infinity""#),
        ("'1969-07-20 22:17:40+02'::timestamptz", r#""1969-07-20T20:17:40Z""#),
        ("'2026-03-01 09:00'::timestamptz", r#""2026-03-01T09:00:00Z""#),
        ("'infinity'::timestamp", r#""infinity""#),
        ("'09:30:00.5'::time", r#""09:30:00.500""#),
        ("'09:30-03:30'::timetz", r#""09:30:00-03:30""#),
        ("'14 months 3 days 01:00:00.25'::interval", r#""P1Y2M3DT1H0.25S""#),
        ("${duration('90s')}::interval", r#""PT1M30S""#),
        ("'0a0eebc9-9c0b-4ef8-bb6d-6bb9bd380a11'::uuid", r#""0a0eebc9-9c0b-4ef8-bb6d-6bb9bd380a11""#),
        ("array['10.0.0.0/8'::inet, '::1']", r#"["10.0.0.0/8","::1"]"#),
        ("${[[1, null], [3.0, 4]]}::int[]", "[[1,null],[3,4]]"),
        (r#"${['a,"b\\', 'NULL', '']}::text[]"#, r#"["a,\"b\\","NULL",""]"#),
        ("${[b'\\xff']}::bytea[]", r#"["/w=="]"#),
        ("${[]}::int[]", "[]"),
        ("('calm', 2)::pair", r#"{"m":"calm","n":2}"#),
        ("${'[1]'}::jsonb", r#""[1]""#),
        ("${toJson([1])}::jsonb", "[1]"),
        ("jsonb_build_object('a', ${1}, 'b', ${'x'}, 'c', ${[true]})", r#"{"a":1,"b":"x","c":[true]}"#),
        ("pg_sleep(0)", "null"),
    ] {
        assert_eq!(db.query(&format!("select {sql} as v")).await, format!(r#"[{{"v":{value}}}]"#), "{sql}");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL and MariaDB"]
async fn each_type_of_mysql_has_its_form() {
    let db = Database::mysql();
    let columns = "a bigint unsigned, b decimal(6, 2) zerofill, c bit(1), d bit(12), e time(3), f timestamp null, \
        g enum('x'), h year, i datetime, j float, k text collate utf8mb4_bin, l tinyint";
    db.create("kinds", columns).await;
    db.execute(&[
        "set sql_mode = 'STRICT_ALL_TABLES'",
        "insert into kinds values (${18446744073709551615}, 1.5, 1, 258, '-100:00:01.5', \
        ${'2026-03-01T09:00:00Z'}, 'x', 2026, '0000-00-00', 0.1, '[1]', 1)",
    ])
    .await;
    assert_eq!(
        db.query("select *, json_object('a', l) as m from kinds").await,
        concat!(
            r#"[{"a":18446744073709551615,"b":1.50,"c":true,"d":258,"e":"-100:00:01.500","f":"2026-03-01T09:00:00Z","#,
            r#""g":"x","h":2026,"i":null,"j":0.1,"k":"[1]","l":1,"m":{"a":1}}]"#
        )
    );
    assert_eq!(db.number("select unix_timestamp(f) as n from kinds").await, 1_772_355_600);
}

#[tokio::test]
#[ignore = "needs PostgreSQL and MariaDB"]
async fn a_string_is_a_time_only_where_the_database_wants_one() {
    for db in Database::both() {
        db.create(
            "times",
            &format!("id int primary key, note text, at {}", db.choose("timestamptz", "datetime")),
        )
        .await;
        let time = "${'2026-03-01T11:00:00+02:00'}";
        let ignoring = db.choose("insert", "insert ignore");
        db.execute(&[
            &format!("insert into times values (1, {time}, {time})"),
            &format!("{ignoring} into times values (2, {time}, {time})"),
        ])
        .await;
        let update = "update times set at = TIME, note = TIME where note = TIME and at between TIME and TIME and at = TIME";
        db.execute(&[&update.replace("TIME", time)]).await;
        let row = r#"{"note":"2026-03-01T11:00:00+02:00","at":"2026-03-01T09:00:00Z"}"#;
        for condition in [
            "at = TIME and note = TIME",
            "note = TIME and at = TIME",
            "at >= TIME",
            "at in (TIME)",
            "at between TIME and TIME",
            "not (note <> TIME or TIME <> note)",
            "not (at <> TIME)",
            "note >= TIME and note <= TIME",
            "note between TIME and TIME and TIME <= at",
        ] {
            let sql = format!("select note, at from times where {}", condition.replace("TIME", time));
            assert_eq!(db.query(&sql).await, format!("[{row},{row}]"), "{sql}");
        }
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL and MariaDB"]
async fn a_search_of_an_index_keeps_the_offset_of_a_time() {
    let db = Database::mysql();
    let mut wrong = Vec::new();
    for index in ["key (at)", "primary key (at)", "key (at, id)"] {
        db.create("indexed", &format!("id int, at datetime, {index}")).await;
        let rows = Vec::from_iter((1..=200).map(|id| format!("({id}, '2026-03-01' + interval {id} hour)")));
        db.execute(&[&format!("insert into indexed values {}", rows.join(", "))]).await;
        // Without its offset, the first time is that of another row, and the second is that of none.
        for time in ["${'2026-03-01T11:00:00+02:00'}", "${'2026-03-01T14:30:00+05:30'}"] {
            for condition in [
                "at = TIME",
                "at <=> TIME",
                "at in (TIME)",
                "at in (TIME, TIME)",
                "at <> TIME and id in (9, 11)",
                "at >= TIME and at <= TIME",
            ] {
                let sql = format!("select id from indexed where {}", condition.replace("TIME", time));
                let rows = db.query(&sql).await;
                if rows != format!(r#"[{{"id":{}}}]"#, if condition.contains("<>") { 11 } else { 9 }) {
                    wrong.push(format!("{index}: {sql}: {rows}"));
                }
            }
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[tokio::test]
#[ignore = "needs PostgreSQL and MariaDB"]
async fn a_list_or_a_value_of_no_stated_type_needs_no_cast() {
    for db in Database::both() {
        db.create("lists", "id int, name varchar(9)").await;
        db.execute(&["insert into lists values (1, 'a'), (2, 'b'), (3, 'c')"]).await;
        for (condition, count) in [
            ("id in (${[1, 3, 4]})", 2),
            ("name NOT IN ( ${['a']} ) and id > ${0}", 2),
            ("id in (${[]})", 0),
            ("id not in (${[]})", 3),
            ("id in (${2})", 1),
            ("${null} is null or id = ${null}", 3),
            ("${2} is null or id = ${2}", 1),
        ] {
            assert_eq!(db.number(&format!("select count(*) as n from lists where {condition}")).await, count);
        }
        assert_eq!(
            db.query("select ${1} as a, ${1.50} as b, ${'x'} as c").await,
            r#"[{"a":1,"b":1.50,"c":"x"}]"#
        );
        assert_eq!(
            db.step("select id from lists order by id limit ${2}", "rows: first").await,
            r#"{"id":1}"#
        );
        assert_eq!(db.step("select id from lists where id = 9", "rows: first").await, "null");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL and MariaDB"]
async fn a_result_that_cannot_be_used_is_an_error_that_says_why() {
    for db in Database::both() {
        let error = db.query("select point(1, 2) as place").await;
        assert_has(&error, &["`a`", "`place`", db.choose("`point` is unknown", "`geometry` is unknown")]);
        assert_has(&db.query("select 1 as id, 2 as id").await, &["`id`", "two columns"]);

        let endless = if db.is_mysql_itself().await {
            "with recursive t (n) as (select 1 union all select n + 1 from t where n < 999) select a.n from t a, t b"
        } else {
            db.choose("select generate_series(1, 1e12::bigint) as n", "select * from seq_1_to_999999999999")
        };
        for sql in [endless, "select repeat('x', 9000000) as n"] {
            let loader = db.loader().limits(Limits::default().reply_size(1 << 16));
            let flow = format!("{SERVICES}\nsteps: {{a: {{service: db, sql: \"{sql}\"}}}}");
            assert_has(&result(&crate::run_with(loader, &flow, "{}").await), &["`a`", "limit of 64 KiB"]);
        }
    }
}
