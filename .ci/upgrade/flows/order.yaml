# Each kind of write: with and without a `retry`, undone by a `delete` or a `post`, and before, at and after a commit.
route: POST /order
deadline: 10m
sequential: true
forward_headers: [x-user]
input: {run: string, amount: integer}

x-body: &body
  body:
    # 0.1.0 drops the remainder, and its runs must go on doing so.
    half: ${input.amount / 2}
  headers:
    authorization: Bearer ${env.BACKEND_TOKEN}

steps:
  stock:
    get: ${env.BACKEND}/${input.run}/stock
  lock:
    post: ${env.BACKEND}/${input.run}/lock
    <<: *body
    retry: {attempts: 3, max_backoff: 5m}
    undo:
      delete: ${env.BACKEND}/${input.run}/undo-lock?of=${key}
      timeout: 5m
  quote:
    get: ${env.BACKEND}/${input.run}/quote
    retry: {attempts: 3, max_backoff: 5m}
  deposit:
    post: ${env.BACKEND}/${input.run}/deposit
    <<: *body
    undo:
      post: ${env.BACKEND}/${input.run}/undo-deposit?of=${key}
      timeout: 5m
  pay:
    post: ${env.BACKEND}/${input.run}/pay
    <<: *body
    commit: true
  ship:
    put: ${env.BACKEND}/${input.run}/ship
    body: {payment: "${steps.pay.id}"}
  notify:
    post: ${env.BACKEND}/${input.run}/notify
    optional: true

on_failure:
  alert:
    post: ${env.BACKEND}/${input.run}/alert

output:
  ids: ["${steps.lock.id}", "${steps.deposit.id}", "${steps.pay.id}", "${steps.ship.id}"]
  half: ${input.amount / 2}
