name: data-sync
description: Page through the shop's customers, and copy the active ones to its warehouse in batches.
deadline: 5m

input:
  batch_size: {type: integer, default: 25}

pools:
  warehouse: {limit: 4, when_full: wait, rate: 50/s}

steps:
  pages:
    get: ${env.SHOP_URL}/customers
    query:
      cursor: ${previous.?next}
    repeat:
      while: ${previous.next != null}
      max: 500
    timeout: 2m
    retry: {attempts: 3, attempt_timeout: 2s}
  active:
    value: ${flatten(steps.pages.map(page, page.customers)).filter(customer, customer.active)}
  write:
    for_each: ${chunk(steps.active, input.batch_size)}
    concurrency: 4
    post: ${env.SHOP_URL}/warehouse/batches
    body:
      customers: ${item}
    pool: warehouse
    timeout: 10s
    retry: 3
    optional: true
    max_failures: 2

output:
  pages: ${size(steps.pages)}
  written: ${sum(steps.write.filter(batch, batch != null).map(batch, batch.stored))}
  not_written: ${flatten(info.write.failures.map(failure, failure.item)).map(customer, customer.id)}
