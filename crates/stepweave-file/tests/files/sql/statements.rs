//! What `check` and loading say of statements and URLs.

use super::SERVICES;
use crate::flow_tests::{checked, refuses};

/// What `check` says of a statement on a service with this URL.
fn problems(url: &str, sql: &str) -> String {
    let sql = serde_json::Value::from(sql);
    let flow = format!(
        "services: {{db: {{url: '{url}', timeout: 1s}}}}\ninput: {{x: string}}\n\
         steps: {{a: {{service: db, read_only: true, sql: {sql}}}}}"
    );
    checked(&[("flow.yaml", &flow)])
}

const POSTGRES: &str = "postgres://app@db/shop";
const MYSQL: &str = "mysql://app@db/shop";

#[test]
fn a_statement_that_cannot_mean_what_it_seems_to_is_refused_for_either_database() {
    for (sql, cause) in [
        ("select '${input.x}'", "inside quotes"),
        ("select 1 from t where a like '%${input.x}%'", "inside quotes"),
        ("select 'it''s ${input.x}'", "inside quotes"),
        ("select \"${input.x}\" from t", "inside quotes"),
        ("select `${input.x}` from t", "inside quotes"),
        ("do $body$ begin perform $$a$$, ${input.x}; end $body$", "inside quotes"),
        ("select 1 -- ${input.x}", "inside a comment"),
        ("select 1 /* ${input.x} */", "inside a comment"),
        ("${input.x}", "cannot give a name"),
        ("select * from ${input.x}", "cannot give a name"),
        ("select * from orders_${input.x}", "cannot give a name"),
        ("select t.${input.x} from t", "cannot give a name"),
        ("select ${input.x}0", "cannot give a name"),
        ("select * from t order by ${input.x} desc", "cannot give a name"),
        ("select 'a", "never closed"),
        ("select 1 /* a", "never closed"),
        ("select 1; select 2", "more than one statement"),
        ("select a\u{a0}b from t", "U+00A0, which only looks like a space"),
        ("select 1 from t where a =\u{3000}${input.x}", "U+3000, which only looks like a space"),
        ("-- nothing", "no statement"),
        ("COMMIT", "begin or end a transaction"),
        ("set transaction read write", "begin or end a transaction"),
    ] {
        for url in [POSTGRES, MYSQL, "${env.DB}"] {
            let problems = problems(url, sql);
            assert!(problems.contains(cause), "{url}: {sql}: {problems}");
        }
    }
}

#[test]
fn quotes_comments_and_placeholders_are_those_of_the_database() {
    for (sql, for_postgres, for_mysql) in [
        (r"select 'a\', ${input.x}, 'b'", "", "inside quotes"),
        (r"select 'a\'', ${input.x}", "never closed", ""),
        (r"select E'a\' ${input.x}'", "inside quotes", "inside quotes"),
        ("select 1 # ${input.x}", "", "inside a comment"),
        ("select 1--${input.x}", "inside a comment", ""),
        ("select /* /* */ ${input.x} /* */ */ 1", "inside a comment", ""),
        ("select j ? 'a' from t", "", "placeholder"),
        ("select $1", "placeholder", ""),
        ("select 'a\u{a0}b' as é -- c\u{a0}d", "", ""),
        ("select ${input.x}::int", "", "placeholder"),
        ("select '?;$1', '$${x}', ${input.x}; -- it's over", "", ""),
        ("select extract(day from ${input.x}), 1 is distinct from ${input.x}", "", ""),
        ("select 库存 from 表 where 名 = ${input.x}", "", ""),
    ] {
        for (url, cause) in [(POSTGRES, for_postgres), (MYSQL, for_mysql)] {
            let problems = problems(url, sql);
            assert!(
                problems.contains(cause) && problems.is_empty() == cause.is_empty(),
                "{url}: {sql}: {problems}"
            );
        }
    }
}

#[test]
fn loading_finds_what_depends_on_the_database_that_a_variable_names() {
    assert_eq!(problems("${env.DB}", "select 1 # ${input.x}"), "");
    let flow = format!("{SERVICES}\nsteps: {{a: {{service: db, sql: 'select 1 # ${{2}}'}}}}");
    let error = crate::loader().env("DB", MYSQL).load_text("flow.yaml", &flow).unwrap_err().to_string();
    assert!(error.contains("inside a comment"), "{error}");
}

#[test]
fn misplaced_keys_are_refused() {
    let step = |keys: &str| format!("{SERVICES}\nsteps: {{a: {{service: db, {keys}}}}}");
    refuses(
        "steps: {}",
        &[
            ("steps: {a: {sql: select 1}}", "`sql` needs a `service`"),
            ("services: {db: {url: 'https://a'}}\nsteps: {a: {service: db, sql: select 1}}", "`postgres://`"),
            (
                "services: {db: {url: 'mysql://a@b/${run.id}'}}\nsteps: {a: {service: db, sql: select 1}}",
                "from the file or from `env`",
            ),
            (&step("sql: []"), "a statement, or a list"),
            (&step("sql: select 1, rows: two"), "unknown choice of rows"),
            (&step("sql: select 1, body: 1"), "`body` does not go with `sql`"),
            (&step("sql: select 1, hedge: 1s"), "only reads can be hedged"),
            (&step("sql: select 1, when: \"${key == ''}\""), "there is no `key` here"),
        ],
    );
}

#[test]
fn a_wrong_url_is_explained_without_its_password() {
    let flow = format!("{SERVICES}\nsteps: {{a: {{service: db, sql: select 1}}}}");
    for (url, cause) in [
        ("app:s3cret@db/shop", "begins with `postgres://`"),
        ("postgres://app:s3cret/x@db/shop", "not valid"),
        ("postgres://app:12/s3cret@db/shop", "host in doubt"),
        ("postgres://app:12?s3cret@db/shop", "host in doubt"),
        ("postgres://db/shop?password=s3cret", "has no user"),
        ("mysql://app:s3cret@db/shop?sslmode=yes", "unknown `sslmode`"),
        ("postgres://app:s3cret@db/shop?sslmode=require&sslrootcert=system", "too weak"),
        ("postgres://app:s3cret@db/shop?sslmode=verify-ca&sslrootcert=system", "too weak"),
        ("mysql://app:s3cret@db/shop?sslmode=prefer&sslrootcert=ca.pem", "too weak"),
        ("mysql://app:s3cret@db/shop?tls=true", "unknown parameter `tls`"),
        #[cfg(feature = "postgres")]
        ("postgres://app:s3cret@db/shop?sslrootcert=missing.pem", "cannot read `missing.pem`"),
        #[cfg(not(feature = "postgres"))]
        ("postgres://app:s3cret@db/shop", "no driver for PostgreSQL"),
        #[cfg(not(feature = "mysql"))]
        ("mysql://app:s3cret@db/shop", "no driver for MySQL"),
    ] {
        let error = crate::loader().env("DB", url).load_text("flow.yaml", &flow).unwrap_err().to_string();
        assert!(error.contains(cause) && !error.contains("s3cret"), "{url}: {error}");
    }
}

#[test]
fn a_statement_is_reviewed_as_a_write_unless_it_is_read_only() {
    let flow = |keys: &str| {
        format!(
            "services: {{db: {{url: '${{env.DB}}', timeout: 1s}}}}\n\
             steps: {{a: {{get: 'http://a.test', timeout: 1s}}, b: {{service: db, sql: select 1{keys}}}}}"
        )
    };
    assert!(checked(&[("flow.yaml", &flow(""))]).contains("`b` writes without waiting for `a`"));
    assert_eq!(checked(&[("flow.yaml", &flow(", read_only: true, hedge: 50ms"))]), "");
}
