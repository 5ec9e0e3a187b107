//! Runs statements on the databases that `.ci/databases.sh` starts.

use serde_json::Value;
use stepweave::Run;
use stepweave_file::{Json, Loader};

use super::SERVICES;
use crate::result;

#[derive(Clone)]
pub struct Database {
    pub url: String,
}

impl Database {
    pub fn postgres() -> Self {
        Self { url: std::env::var("POSTGRES_TEST_URL").expect("POSTGRES_TEST_URL is set") }
    }

    pub fn mysql() -> Self {
        Self { url: std::env::var("MYSQL_TEST_URL").expect("MYSQL_TEST_URL is set") }
    }

    pub fn both() -> [Self; 2] {
        [Self::postgres(), Self::mysql()]
    }

    pub fn choose<T>(&self, for_postgres: T, for_mysql: T) -> T {
        if self.url.starts_with("postgres") { for_postgres } else { for_mysql }
    }

    /// Whether this is MySQL itself, and not MariaDB or PostgreSQL.
    pub async fn is_mysql_itself(&self) -> bool {
        self.choose(false, true) && !self.query("select version() as v").await.contains("MariaDB")
    }

    pub fn loader(&self) -> Loader {
        crate::loader().env("DB", &self.url)
    }

    /// Runs a flow that has the service `db`.
    pub async fn run(&self, flow: &str) -> Run<Json> {
        crate::run_with(self.loader(), &format!("{SERVICES}\n{flow}"), "{}").await
    }

    /// The value of a step with these statements and further keys, or else its error.
    pub async fn step(&self, sql: impl Into<Value>, keys: &str) -> String {
        let flow =
            format!("steps: {{a: {{service: db, sql: {}, {keys}}}}}\noutput: ${{steps.a}}", sql.into());
        result(&self.run(&flow).await)
    }

    pub async fn query(&self, sql: &str) -> String {
        self.step(sql, "").await
    }

    /// Runs statements that must succeed.
    pub async fn execute(&self, statements: &[&str]) {
        assert_eq!(self.step(statements, "").await, "[]", "{statements:?}");
    }

    pub async fn create(&self, table: &str, columns: &str) {
        self.execute(&[
            &format!("drop table if exists {table}"),
            &format!("create table {table} ({columns})"),
        ])
        .await;
    }

    /// The column `n` of a query's one row.
    pub async fn number(&self, sql: &str) -> i64 {
        let row = self.step(sql, "rows: one").await;
        let number = serde_json::from_str::<Value>(&row).ok().and_then(|row| row["n"].as_i64());
        number.unwrap_or_else(|| panic!("{sql}: {row}"))
    }
}

#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| text.contains(part)), "{text}\nlacks one of {parts:?}");
}
