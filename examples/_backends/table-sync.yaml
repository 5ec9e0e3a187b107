name: table-sync
description: Page through the shop's customers, and keep a copy of them in a PostgreSQL table.
deadline: 5m
sequential: true

services:
  reporting:
    url: ${env.DATABASE_URL}
    timeout: 10s
    retry: 3
    # Running any of these statements twice does no harm, so `retry` covers them.
    idempotent: true

steps:
  table:
    service: reporting
    sql: create table if not exists customers (id bigint primary key, active boolean not null, changed_at timestamptz not null)
  pages:
    get: ${env.SHOP_URL}/customers
    query:
      cursor: ${previous.?next}
    repeat:
      while: ${previous.next != null}
    timeout: 2m
    retry: {attempts: 3, attempt_timeout: 2s}
  # A page is bound as one JSON value, so it takes one statement.
  write:
    for_each: ${steps.pages}
    concurrency: 4
    service: reporting
    sql: |
      insert into customers (id, active, changed_at)
      select id, active, ${run.started_at}
      from jsonb_to_recordset(${item.customers}) as page (id bigint, active boolean)
      on conflict (id) do update set active = excluded.active, changed_at = excluded.changed_at
      where customers.active <> excluded.active
      returning id

output:
  read: ${sum(steps.pages.map(page, size(page.customers)))}
  changed: ${size(flatten(steps.write))}
