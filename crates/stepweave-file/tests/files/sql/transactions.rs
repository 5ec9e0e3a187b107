//! What is committed, and what is not.

use futures_util::future::join;

use super::database::{Database, assert_has};
use crate::result;

#[tokio::test]
#[ignore = "needs PostgreSQL and MariaDB"]
async fn a_write_that_fails_or_is_refused_changes_nothing() {
    for db in Database::both() {
        db.create("stock", "id int primary key, n int").await;
        db.execute(&["insert into stock values (1, 5), (2, 5)"]).await;
        let take = "update stock set n = n - 1";
        let duplicate = db.step([take, "insert into stock values (1, 0)"], "").await;
        assert_has(&duplicate, &["(statement 2)", db.choose("23505", "23000")]);
        assert_has(&db.step(take, "rows: one").await, &["found 2 rows"]);
        assert_has(
            &db.step([take, "select n from stock where id = 3"], "rows: one").await,
            &["found 0 rows"],
        );
        let judged = db.step([take, "select n from stock"], "fail_when: '${reply[0].n < 5}'").await;
        assert_has(&judged, &["`fail_when` counts as 422"]);
        assert_has(&db.step([take, "select point(1, 2) as p"], "").await, &["is unknown"]);
        assert_eq!(db.number("select sum(n) as n from stock").await, 10);

        assert_eq!(db.step("update stock set n = 5 where id = 1", "rows: one").await, "null");
        let flow = "
steps:
  a: {service: db, sql: [update stock set n = 4, 'insert into stock values (3, 1) returning id', select 1 as x]}
  b: {service: db, sql: 'insert into stock values (3, 1)', fallback: '${[error.code, error.status]}', after: a}
output: ['${steps.a}', '${info.a.count}', '${steps.b}']";
        let code = db.choose("23505", "23000");
        let flow =
            flow.replace(" returning id", if db.is_mysql_itself().await { "" } else { " returning id" });
        assert_eq!(result(&db.run(&flow).await), format!(r#"[[{{"x":1}}],3,["{code}",409]]"#));
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL and MariaDB"]
async fn a_change_of_schema_that_fails_halfway_on_mysql_has_an_unknown_outcome() {
    let db = Database::mysql();
    db.create("halfway", "id int").await;
    for (sql, code, is_unknown) in [
        ("create tabel halfway", "42000", false),
        ("create table halfway (id int)", "42S01", false),
        ("alter table halfway add id int", "42S21", false),
        ("drop table halfway, missing", "42S02", true),
    ] {
        let error = db.query(sql).await;
        assert_has(&error, &[code]);
        assert_eq!(error.contains("may have been committed"), is_unknown, "{error}");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL and MariaDB"]
async fn an_error_has_no_failing_row_and_no_detail_if_it_is_passed_on() {
    let db = Database::postgres();
    db.create("members", "id int primary key, name text not null check (name <> ''), hash text").await;
    db.execute(&["insert into members values (1, 'a', 'h')"]).await;
    let duplicate = "insert into members values (1, 'b')";
    for (sql, keys, detail) in [
        ("update members set name = null", "", "[null]"),
        ("update members set name = ''", "", "[null]"),
        (duplicate, "", r#"["Key (id)=(1) already exists."]"#),
        (duplicate, "pass_status: 409", "[null]"),
    ] {
        assert_eq!(db.step(sql, &format!("fallback: '${{[error.body.detail]}}', {keys}")).await, detail);
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL and MariaDB"]
async fn the_database_enforces_read_only() {
    for db in Database::both() {
        db.create("guarded", "id int").await;
        for sql in ["insert into guarded values (1)", "drop table guarded"] {
            assert_has(&db.step(sql, "read_only: true").await, &["25006"]);
        }
        assert_eq!(db.number("select count(*) as n from guarded").await, 0);
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL and MariaDB"]
async fn connections_are_reused_and_keep_nothing_of_a_step() {
    for db in Database::both() {
        let id = db.choose("pg_backend_pid()", "connection_id()");
        let set = db.choose("set app.tenant = 'a'", "set @tenant = 'a'");
        let get = db.choose("nullif(current_setting('app.tenant', true), '')", "@tenant");
        let flow = format!(
            r#"
services: {{db: {{url: '${{env.DB}}', connections: 1}}}}
sequential: true
steps:
  read: {{service: db, sql: "select {id} as id", rows: one, read_only: true}}
  set: {{service: db, sql: ["{set}", "create temporary table own (a int)"]}}
  many:
    for_each: [1, 2, 3, 4]
    service: db
    sql: ["create temporary table own (a int)", "select {id} as id, {get} as tenant"]
    rows: one
output: ${{steps.many.all(row, row.id == steps.read.id && row.tenant == null)}}"#
        );
        assert_eq!(result(&crate::run_with(db.loader(), &flow, "{}").await), "true");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL and MariaDB"]
async fn a_deadlock_is_retried_and_each_transaction_is_applied_once() {
    for db in Database::both() {
        db.create("accounts", "id int primary key, n int").await;
        db.execute(&["insert into accounts values (1, 0), (2, 0)"]).await;
        let pause = db.choose("select pg_sleep(0.3)", "do sleep(0.3)");
        let flow = format!(
            r#"
steps:
  a:
    for_each: [1, 2]
    service: db
    sql:
      - update accounts set n = n + 1 where id = ${{item}}
      - {pause}
      - update accounts set n = n + 1 where id = ${{3 - item}}
    retry: {{when: "${{error.code in ['40001', '40P01']}}"}}"#
        );
        assert!(db.run(&flow).await.result().is_ok());
        assert_eq!(db.number("select sum(n) as n from accounts").await, 4);
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL and MariaDB"]
async fn of_two_serializable_transactions_that_conflict_one_is_retried() {
    for db in Database::both() {
        db.create("seats", "id int").await;
        let statements = [
            "select count(*) from seats",
            db.choose("select pg_sleep(0.3)", "do sleep(0.3)"),
            "insert into seats select 1 from (select count(*) as n from seats) taken where n = 0",
        ];
        let book = || db.step(statements, "isolation: serializable, retry: 3");
        let (first, second) = join(book(), book()).await;
        assert!(first.starts_with('[') && second.starts_with('['), "{first} {second}");
        assert_eq!(db.number("select count(*) as n from seats").await, 1);
    }
}
