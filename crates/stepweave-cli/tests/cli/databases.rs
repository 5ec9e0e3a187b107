//! The command against the databases that `.ci/databases.sh` starts.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::daemon::Daemon;
use crate::support::*;

fn url(variable: &str) -> String {
    std::env::var(variable).unwrap_or_else(|_| panic!("{variable} is not set"))
}

fn flow(steps: &str) -> String {
    format!("services: {{db: {{url: '${{env.DATABASE_URL}}'}}}}\n{steps}")
}

/// The rows of a statement.
async fn query(url: &str, sql: &str) -> Value {
    let flow = flow(&format!("steps: {{a: {{service: db, sql: {}}}}}\noutput: ${{steps.a}}", json!(sql)));
    let ended =
        Workdir::with(&[("query.yaml", &flow)]).env("DATABASE_URL", url).run(&["run", "query.yaml"]).await;
    serde_json::from_str(&ended.out).unwrap_or_else(|_| panic!("{ended:?}"))
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_sync_fills_its_table_and_then_writes_only_what_differs() {
    let url = url("POSTGRES_TEST_URL");
    let workdir = Workdir::with(&[]);
    let shop = Daemon::start(workdir.command(&["demo", "--shop"]));
    let workdir =
        workdir.env("SHOP_URL", &format!("http://{}", shop.says("http://").await)).env("DATABASE_URL", &url);
    let example = in_repository("examples/_backends/table-sync.yaml").display().to_string();
    let sync = async || {
        let ended = workdir.run(&["run", &example]).await;
        serde_json::from_str::<Value>(&ended.out).unwrap_or_else(|_| panic!("{ended:?}"))
    };

    query(&url, "drop table if exists customers").await;
    let first = sync().await;
    assert!(first["read"].as_u64() > Some(0) && first["changed"] == first["read"], "{first}");
    assert_eq!(query(&url, "select count(*) as n from customers").await, json!([{"n": first["read"]}]));
    query(&url, "update customers set active = not active where id = 3").await;
    assert_eq!(sync().await, json!({"read": first["read"], "changed": 1}));
}

/// The command exits as soon as its run has failed, which must not keep the database from hearing of it.
#[tokio::test]
#[ignore = "needs PostgreSQL and MariaDB"]
async fn a_query_does_not_outlive_the_command_that_gave_it_up() {
    for (variable, sleep, list) in [
        ("POSTGRES_TEST_URL", "pg_sleep", "pg_stat_activity where state = 'active' and query"),
        ("MYSQL_TEST_URL", "sleep", "information_schema.processlist where info"),
    ] {
        let url = url(variable);
        let slow = format!("service: db, sql: select {sleep}(20) as abandoned, read_only: true");
        for steps in [
            format!("steps: {{a: {{{slow}, timeout: 300ms}}}}"),
            format!("steps: {{a: {{{slow}}}, b: {{wait: 300ms}}, c: {{fail: enough, after: b}}}}"),
        ] {
            let workdir = Workdir::with(&[("slow.yaml", &flow(&steps))]).env("DATABASE_URL", &url);
            assert_eq!(workdir.run(&["run", "slow.yaml"]).await.code, 1);
            let since = Instant::now();
            while query(&url, &format!("select 1 as n from {list} like concat('%aban', 'doned%')")).await
                != json!([])
            {
                assert!(since.elapsed() < Duration::from_secs(1), "{variable}: {steps}");
            }
        }
    }
}

/// A run that waits for long enough is parked, and then goes on from its journal alone.
#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_row_and_an_error_read_the_same_from_the_journal() {
    let steps = r#"
sequential: true
steps:
  row:
    service: db
    sql: select 1.50 as a, 9223372036854775807 as b, '\xff'::bytea as c, '{"d":1e2}'::json as d, now() as e
    rows: one
  bad: {service: db, sql: select 1 / 0, read_only: true, optional: true}
  before: {value: "${toJson(steps.row)}"}
  pause: {wait: 6s}
output: ["${steps.before == toJson(steps.row)}", "${steps.row.c == b'\\xff'}", "${info.row.count}", "${info.bad.error.code}"]
"#;
    let workdir =
        Workdir::with(&[("flow.yaml", &flow(steps))]).env("DATABASE_URL", &url("POSTGRES_TEST_URL"));
    let ended = workdir.run(&["run", "flow.yaml", "--store", "runs.db", "--key", "k"]).await;
    assert_eq!(serde_json::from_str(&ended.out).ok(), Some(json!([true, true, 0, "22012"])), "{ended:?}");
}
