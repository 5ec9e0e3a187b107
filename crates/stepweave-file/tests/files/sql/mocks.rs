//! `sql` in flow tests.

use super::SERVICES;
use crate::flow_tests::passes;

#[tokio::test(start_paused = true)]
async fn a_mock_gives_rows_a_count_or_an_error() {
    let flow = r#"
input: {id: integer}
steps:
  user: {service: db, sql: "select * from users where id = ${input.id}", rows: one, read_only: true}
  touch:
    service: db
    sql:
      - update users set name = ${steps.user.name}
      - insert into log values (${null}, ${[1, 2]})
    retry: {when: "${error.code == '40P01'}"}
output: {name: "${steps.user.name}", count: "${info.touch.count}"}
"#;
    let tests = r#"
input: {id: 7}
mocks: {user: {reply: {name: Ann}}, touch: {count: 3}}
tests:
  values are bound:
    expect:
      output: {name: Ann, count: 3}
      calls:
        user: [{sql: "select * from users where id = ?", params: [7]}]
        touch: [{params: [Ann, null, [1, 2]]}]
  no row:
    mocks: {user: {reply: []}}
    expect: {error: {step: user, status: 404, code: "02000", message: found 0 rows}}
  two rows:
    mocks: {user: {reply: [{name: A}, {name: B}]}}
    expect: {error: {step: user, status: 409, code: "21000"}}
  a deadlock is retried:
    mocks: {touch: [{code: 40P01}, {count: 1}]}
    expect: {output: {name: Ann, count: 1}, calls: {touch: 2}}
  a duplicate is not:
    mocks: {touch: {code: "23505"}}
    expect: {error: {step: touch, status: 409, code: "23505"}, calls: {touch: 1}}
"#;
    passes(&format!("{SERVICES}{flow}"), tests).await;
}

#[tokio::test(start_paused = true)]
async fn only_a_write_that_may_have_been_committed_is_undone() {
    let flow = r#"
steps:
  hold:
    service: db
    sql: insert into holds values (${key})
    idempotency_key: hold-7
    undo: {service: db, sql: "delete from holds where id = ${key}"}
"#;
    let tests = "
mocks: {undo hold: {count: 1}}
tests:
  lost:
    mocks: {hold: {lost: at the commit}}
    expect: {status: failed, calls: {hold: [{params: [hold-7]}], undo hold: [{params: [hold-7]}]}}
  rolled back:
    mocks: {hold: {code: '40001'}}
    expect: {status: failed, calls: {undo hold: 0}}
";
    passes(&format!("{SERVICES}{flow}"), tests).await;
}
