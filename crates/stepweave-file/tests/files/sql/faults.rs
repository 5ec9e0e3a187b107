//! Timeouts, lost connections and refused ones.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use stepweave::ErrorKind;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::database::{Database, assert_has};
use crate::result;

/// Waits for a second at most until the server's own process list has no query with `mark` in it.
async fn assert_gone(db: &Database, mark: &str) {
    let list = db.choose(
        "pg_stat_activity where pid <> pg_backend_pid() and state = 'active' and query",
        "information_schema.processlist where id <> connection_id() and info",
    );
    let since = Instant::now();
    while db.number(&format!("select count(*) as n from {list} like ${{'%{mark}%'}}")).await > 0 {
        assert!(since.elapsed() < Duration::from_secs(1), "`{mark}` is still running");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL and MariaDB"]
async fn a_timeout_or_a_cancellation_ends_the_query_on_the_server() {
    for db in Database::both() {
        let sleep = |mark: &str| format!("select {}(20) as {mark}", db.choose("pg_sleep", "sleep"));
        for keys in ["timeout: 300ms", "timeout: 300ms, read_only: true"] {
            let run =
                db.run(&format!("steps: {{a: {{service: db, sql: {}, {keys}}}}}", sleep("timed"))).await;
            assert_eq!(run.result().unwrap_err().kind(), ErrorKind::Timeout);
            assert_gone(&db, "timed").await;
        }
        let flow = format!(
            "steps: {{a: {{service: db, sql: {}, read_only: true}}, b: {{call: slow, with: 300}}, \
             c: {{fail: enough, after: b}}}}",
            sleep("cancelled")
        );
        assert_has(&result(&db.run(&flow).await), &["enough"]);
        assert_gone(&db, "cancelled").await;
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL and MariaDB"]
async fn kill_is_sent_only_to_the_server_that_runs_the_query() {
    let db = Database::mysql();
    let server = db.url.split(['@', '/']).nth(3).unwrap().to_owned();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = db.url.replace(&server, &listener.local_addr().unwrap().to_string()) + "?sslmode=disable";
    let (kills, mut killers) = tokio::sync::mpsc::unbounded_channel();
    // A load balancer whose second connection seems to reach a server with another name.
    tokio::spawn(async move {
        for number in 1..=3 {
            let (mut from_client, mut to_client) = listener.accept().await.unwrap().0.into_split();
            let (mut from_server, mut to_server) = TcpStream::connect(&server).await.unwrap().into_split();
            tokio::spawn(async move { tokio::io::copy(&mut from_server, &mut to_client).await });
            let kills = kills.clone();
            tokio::spawn(async move {
                let mut buffer = vec![0; 1 << 16];
                while let Ok(length @ 1..) = from_client.read(&mut buffer).await {
                    let sent = &mut buffer[..length];
                    if number == 2
                        && let Some(at) = sent.windows(10).position(|part| part == b"@@hostname")
                    {
                        sent[at..at + 10].copy_from_slice(b"'stranger'");
                    }
                    to_server.write_all(sent).await.unwrap();
                    if String::from_utf8_lossy(sent).contains("KILL") {
                        kills.send(number).unwrap();
                    }
                }
            });
        }
    });
    assert_has(
        &Database { url }.step("select sleep(20) as balanced", "timeout: 500ms").await,
        &["timed out"],
    );
    assert_eq!(tokio::time::timeout(Duration::from_secs(10), killers.recv()).await, Ok(Some(3)));
    assert_gone(&db, "balanced").await;
}

/// Passes connections on to `db`. The first one that sends `trigger` is cut once the server has acted on that.
async fn cut_after(db: &Database, trigger: &'static str) -> Database {
    let server = db.url.split(['@', '/']).nth(3).unwrap().to_owned();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = db.url.replace(&server, &listener.local_addr().unwrap().to_string()) + "?sslmode=disable";
    let has_cut = Arc::new(AtomicBool::new(false));
    tokio::spawn(async move {
        while let Ok((mut client, _)) = listener.accept().await {
            let (mut server, has_cut) = (TcpStream::connect(&server).await.unwrap(), Arc::clone(&has_cut));
            tokio::spawn(async move {
                let (mut sent, mut answered) = (vec![0; 1 << 16], vec![0; 1 << 16]);
                loop {
                    tokio::select! {
                        read = client.read(&mut sent) => {
                            let sent = &sent[..read.ok().filter(|&length| length > 0)?];
                            server.write_all(sent).await.ok()?;
                            if String::from_utf8_lossy(sent).contains(trigger) && !has_cut.swap(true, Ordering::SeqCst) {
                                server.shutdown().await.ok()?;
                                return server.read_to_end(&mut answered).await.ok();
                            }
                        }
                        read = server.read(&mut answered) => {
                            client.write_all(&answered[..read.ok().filter(|&length| length > 0)?]).await.ok()?;
                        }
                    }
                }
            });
        }
    });
    Database { url }
}

#[tokio::test]
#[ignore = "needs PostgreSQL and MariaDB"]
async fn only_a_connection_that_is_lost_at_the_commit_leaves_the_outcome_unknown() {
    for db in Database::both() {
        db.create("holds", "id varchar(99) primary key, released boolean").await;
        let flow = |last: &str| {
            format!(
                r#"
steps:
  hold:
    service: db
    sql: ["insert into holds values (${{key}}, false)", "{last}"]
    timeout: 1s
    undo: {{service: db, sql: "update holds set released = true where id = ${{key}}", rows: one}}"#
            )
        };
        let before = cut_after(&db, "select 1").await.run(&flow("select 1")).await;
        let timed_out = db.run(&flow(db.choose("select pg_sleep(20)", "select sleep(20)"))).await;
        for (run, cause) in [(before, "lost its connection"), (timed_out, "timed out")] {
            assert_has(&result(&run), &[cause]);
            // The undo would have found no row, and left the run stuck.
            assert_eq!(run.status(), stepweave::Status::Failed, "{}", result(&run));
        }
        assert_eq!(db.number("select count(*) as n from holds").await, 0);

        let at_commit = cut_after(&db, "COMMIT").await.run(&flow("select 1")).await;
        assert_has(&result(&at_commit), &["may have been committed"]);
        assert_eq!(db.number("select count(*) as n from holds where released").await, 1);
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL and MariaDB"]
async fn a_write_that_is_cut_off_has_an_unknown_outcome_if_its_table_has_no_transactions() {
    let db = Database::mysql();
    for table in ["legacy", "modern", "audited"] {
        db.create(table, "id int primary key").await;
    }
    db.execute(&[
        "alter table legacy engine = MyISAM",
        "create or replace view legacy_view as select id from legacy",
        "create trigger audit after insert on audited for each row insert into legacy values (new.id)",
    ])
    .await;
    for (id, table) in ["modern", "legacy", "`shop`.`legacy`", "legacy_view", "audited"].iter().enumerate() {
        let insert = format!("insert into {table} values ({id})");
        let error = cut_after(&db, "select 7").await.step(&[&*insert, "select 7"][..], "").await;
        let kept = db.number(&format!("select count(*) as n from legacy where id = {id}")).await;
        assert_eq!(kept, i64::from(*table != "modern"), "{table}");
        assert_eq!(error.contains("may have been committed"), kept == 1, "{table}: {error}");
    }
    // The server's answer to a rollback settles it.
    let duplicate = db.query("insert into legacy values (1)").await;
    assert!(duplicate.contains("23000") && !duplicate.contains("may have been"), "{duplicate}");
}

#[tokio::test]
#[ignore = "needs PostgreSQL and MariaDB"]
async fn an_idle_connection_that_has_closed_fails_no_write() {
    for db in Database::both() {
        let kill = db.choose("select pg_terminate_backend(${steps.a.id}, 5000)", "kill ${steps.a.id}");
        let flow = format!(
            r#"
services: {{db: {{url: '${{env.DB}}'}}, other: {{url: '${{env.DB}}', connections: 1}}}}
sequential: true
steps:
  a: {{service: db, sql: "select {id} as id", rows: one}}
  kill: {{service: other, sql: "{kill}"}}
  b: {{service: db, sql: "select {id} as id", rows: one}}
output: ${{steps.a.id != steps.b.id}}"#,
            id = db.choose("pg_backend_pid()", "connection_id()"),
        );
        assert_eq!(result(&crate::run_with(db.loader(), &flow, "{}").await), "true");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL and MariaDB"]
async fn tls_is_used_and_checked_as_the_url_says() {
    let authority = std::env::var("DATABASE_TEST_CA").unwrap();
    for db in Database::both() {
        let schema = if db.is_mysql_itself().await { "performance_schema" } else { "information_schema" };
        let is_encrypted = db.choose(
            "select count(*) as n from pg_stat_ssl where pid = pg_backend_pid() and ssl".into(),
            format!(
                "select count(*) as n from {schema}.session_status \
                 where variable_name = 'Ssl_cipher' and variable_value <> ''"
            ),
        );
        for (host, parameters, outcome) in [
            ("127.0.0.1", "", r#"{"n":1}"#),
            ("127.0.0.1", "sslmode=disable", r#"{"n":0}"#),
            ("127.0.0.1", "sslmode=require", r#"{"n":1}"#),
            ("localhost", "sslrootcert=CA", r#"{"n":1}"#),
            ("127.0.0.1", "sslrootcert=CA", "not valid for name"),
            ("127.0.0.1", "sslmode=verify-ca&sslrootcert=CA", db.choose(r#"{"n":1}"#, "not valid for name")),
            ("localhost", "sslmode=verify-full", "give its authority's certificate"),
        ] {
            let url =
                format!("{}?{}", db.url.replace("127.0.0.1", host), parameters.replace("CA", &authority));
            assert_has(&Database { url }.query(&is_encrypted).await, &[outcome]);
        }
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL and MariaDB"]
async fn a_wrong_password_is_an_error_without_secrets() {
    for db in Database::both() {
        let error = Database { url: db.url.replace("app:", "app:s3cret") }.query("select 1").await;
        assert_has(&error, &["`a`", db.choose("password authentication failed", "Access denied")]);
        assert!(!error.contains("s3cret"), "{error}");

        // Both servers quote the value of a duplicate, one in its message and the other in its detail.
        db.create("tokens", "token varchar(99) primary key").await;
        let flow = r#"
services: {db: {url: '${env.DB}'}}
steps:
  a: {service: db, sql: "insert into tokens values (${env.TOKEN}), (${env.TOKEN})", fallback: "${error}"}"#;
        let error = result(&crate::run_with(db.loader().env("TOKEN", "tk-93c1d7e4"), flow, "{}").await);
        assert!(error.contains("***") && !error.contains("tk-93c1d7e4"), "{error}");
    }
}

#[tokio::test]
async fn a_server_that_hangs_up_is_an_error_that_changed_nothing() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move { while listener.accept().await.is_ok() {} });
    for scheme in ["postgres", "mysql"] {
        let db = Database { url: format!("{scheme}://app:s3cret@{address}/shop") };
        let run = db.run("steps: {a: {service: db, sql: delete from t}}").await;
        let error = result(&run);
        assert_has(&error, &["`a`", "SQL on `db` could not connect"]);
        assert!(
            !error.contains("s3cret") && !run.result().unwrap_err().cause().is_outcome_unknown(),
            "{error}"
        );
    }
}
