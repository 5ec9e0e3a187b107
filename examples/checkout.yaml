name: checkout
description: Hold the stock and ask for payment. Ship if it comes within 30 minutes, and otherwise undo it all.
route: POST /checkouts
key: ${input.cart}
services: _services.yaml
sequential: true

input:
  cart: string
  sku: string

steps:
  lock:
    service: shop
    post: /locks
    body: {sku: "${input.sku}", quantity: 1}
    undo: {service: shop, delete: "/locks/${key}"}
  create:
    service: shop
    post: /orders
    body: {lock_id: "${steps.lock.id}"}
    undo: {service: shop, delete: "/orders/${key}"}
  invoice:
    service: bank
    post: /invoices
    body: {reference: "${input.cart}"}
    # The bank refunds an invoice that was paid, which covers a payment in the last second.
    undo: {service: bank, delete: "/invoices/${key}"}
  # checkout-callback.yaml sends this. It is kept if it comes before the run is waiting.
  payment:
    wait: {signal: payment}
    timeout: 30m
  declined:
    when: ${steps.payment.status != 'paid'}
    fail: {status: 402, message: The payment was declined}
  ship:
    service: shop
    post: /shipments
    body: {order_id: "${steps.create.id}"}
    commit: true

output:
  order_id: ${steps.create.id}
