//! `json_table` on MariaDB and MySQL: a value arrives as it was given, or the step fails.

use super::database::{Database, assert_has};

const TIME: &str = "'2026-03-01T09:00:00.250+02:00'";

fn select(document: &str, columns: &str) -> String {
    format!("select * from json_table({document}, '$[*]' columns ({columns})) as t")
}

/// Runs a statement that must fail with 422. Gives the message, and whether the outcome is unknown.
async fn failure(db: &Database, sql: &str) -> (String, bool) {
    let step = format!("service: db, sql: {}", serde_json::Value::from(sql));
    let run = db.run(&format!("steps: {{a: {{{step}}}}}")).await;
    let error = run.result().err().unwrap_or_else(|| panic!("{sql} gave {}", crate::result(&run)));
    let status = error.cause().downcast_ref::<stepweave_file::Failure>().and_then(|failure| failure.status());
    assert_eq!(status, Some(422), "{sql}: {error}");
    (error.to_string(), error.cause().is_outcome_unknown())
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn a_value_that_its_column_cannot_hold_fails_the_step_and_writes_nothing() {
    let db = Database::mysql();
    db.create("unfit", "item text").await;
    for (column, value) in [
        ("varchar(3)", "'abcdef'"),
        ("varchar(3)", "12345"),
        ("varchar(9) character set latin1", "'中'"),
        ("varchar(9)", "[1]"),
        ("int", "'12abc'"),
        ("int", "''"),
        ("tinyint", "300"),
        ("int unsigned", "-1"),
        ("decimal(4, 2)", "123.45"),
        ("date", "'2026-02-30'"),
        ("datetime", "'2026-03-01 09:00:00 or so'"),
    ] {
        let list = format!("[{{'a': null}}, {{'a': {value}}}]");
        let rows = format!("${{{list}}}");
        for query in [
            select(&rows, &format!("`Item` {column} path '$.a' null on empty -- the last\n")),
            select(&format!("concat(${{''}}, {rows})"), &format!("item {column} path '$.a'")),
            select(
                &format!("${{[{list}]}}"),
                &format!("nested path '$[*]' columns (item {column} path '$.a')"),
            ),
        ] {
            for verb in ["", "insert into unfit", "insert ignore into unfit"] {
                let (message, is_unknown) = failure(&db, &format!("{verb} {query}")).await;
                assert!(message.to_lowercase().contains("item") && !is_unknown, "{query}: {message}");
            }
        }
    }
    assert_eq!(db.number("select count(*) as n from unfit").await, 0);
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn other_warnings_neither_fail_the_step_nor_hide_an_altered_value() {
    let db = Database::mysql();
    db.create("crowded", "id int primary key, price decimal(4, 1), name varchar(3)").await;
    let insert = |last: &str| {
        let rows = format!("${{range(2000).map(n, [1, 1.25, n < 1999 ? 'abc' : '{last}'])}}");
        let columns = "id int path '$[0]', price decimal(4, 1) path '$[1]', name varchar(3) path '$[2]'";
        format!("insert ignore into crowded {}", select(&rows, columns))
    };
    assert_has(&failure(&db, &insert("abcd")).await.0, &["'name'"]);
    db.execute(&[&insert("abc")]).await;
    assert_eq!(db.query("select * from crowded").await, r#"[{"id":1,"price":1.3,"name":"abc"}]"#);
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn a_column_keeps_its_own_clauses() {
    let columns = "n for ordinality, has int exists path '$.b', b int path '$.b' default '7' on empty, \
                   a int path '$.a' null on error";
    let rows = Database::mysql().query(&select("${[{'a': [1]}]}", columns)).await;
    assert_eq!(rows, r#"[{"n":1,"has":0,"b":7,"a":null}]"#);
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn a_time_keeps_its_instant_and_a_text_its_offset() {
    let db = Database::mysql();
    db.create("seen", "at datetime(3), note varchar(40)").await;
    for time in [TIME, "'2026-03-01T07:00:00.250Z'"] {
        let row = format!(r#"[{{"at":"2026-03-01T07:00:00.250Z","note":{}}}]"#, time.replace('\'', "\""));
        for (document, at, note) in [
            ("[{'seenAt': TIME, 'b': TIME}]", "at datetime(3) path '$.seenAt'", "$.b"),
            ("toJson([{'a': TIME, 'b': TIME}])", "at timestamp(3) path '$.a'", "$.b"),
            ("[{'a': {'seen at': [TIME]}, 'b': TIME}]", r#"at datetime(3) path '$.a."seen at"[0]'"#, "$.b"),
            ("[{'a': [TIME], 'b': TIME}]", "nested path '$.a[*]' columns (at datetime(3) path '$')", "$.b"),
            ("[{'a': {'at': TIME}, 'b': {'at': TIME}}]", "at datetime(3) path '$.a.at'", "$.b.at"),
            ("[[TIME, TIME]]", "at datetime(3) path '$[0]'", "$[1]"),
        ] {
            let document = format!("${{{}}}", document.replace("TIME", time));
            let query = select(&document, &format!("{at}, note varchar(40) path '{note}'"))
                .replace("select *", "select at, note");
            assert_eq!(db.query(&query).await, row, "{query}");
            db.execute(&["delete from seen", &format!("insert into seen {query}")]).await;
            assert_eq!(db.query("select * from seen").await, row, "{query}");
        }
    }
    let late = select("${['2026-03-01T23:00:00-05:00']}", "at datetime path '$', day date path '$'");
    assert_eq!(db.query(&late).await, r#"[{"at":"2026-03-02T04:00:00Z","day":"2026-03-02"}]"#);
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn an_offset_that_cannot_be_removed_is_applied_or_refused() {
    let db = Database::mysql();
    let (document, at) = (format!("${{[{{'a': {TIME}}}]}}"), "at datetime(3) path '$.a'");
    for query in [
        select(&format!("json_extract({document}, '$')"), at),
        select(&document, &format!("{at}, note varchar(40) path '$.a'")),
        select(&document, &format!("{at}, whole json path '$'")),
    ] {
        if db.is_mysql_itself().await {
            let rows = db.query(&query).await;
            assert_has(&rows, &[r#""at":"2026-03-01T07:00:00.250Z""#]);
            assert_eq!(rows.contains("+02:00"), !query.contains("json_extract"), "{rows}");
        } else {
            assert_has(&failure(&db, &query).await.0, &["'at'", "a time may have a zone only if"]);
        }
    }
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn a_number_keeps_every_digit() {
    let db = Database::mysql();
    let rows = "${[[12345678901234567890.0123456789, 19.90, 2.0]]}";
    let columns = "a decimal(30, 10) path '$[0]', b varchar(9) path '$[1]', c int path '$[2]'";
    assert_eq!(
        db.query(&select(rows, columns)).await,
        r#"[{"a":12345678901234567890.0123456789,"b":"19.90","c":2}]"#
    );

    let shared = "a decimal(30, 2) path '$', b double path '$'";
    assert_eq!(db.query(&select("${[19.25]}", shared)).await, r#"[{"a":19.25,"b":19.25}]"#);
    let (message, _) = failure(&db, &select("${[12345678901234567890.25]}", shared)).await;
    assert_has(&message, &["give it as a string"]);
}
