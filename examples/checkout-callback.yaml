name: checkout-callback
description: Take the bank's callback, and pass the payment on to the checkout that waits for it.
route: POST /payments/callback
services: _services.yaml
sequential: true

input:
  reference: string

steps:
  # Anybody can send a callback, so the bank is asked what happened.
  invoice:
    service: bank
    get: /payments/${input.reference}
    pass_status: [404]
  unpaid:
    when: ${steps.invoice.status == 'open'}
    fail: {status: 409, message: The invoice has not been paid}
  # The same callback again succeeds. One that comes after the checkout has given up gets 410.
  deliver:
    signal: {flow: checkout, key: "${input.reference}", name: payment}
    with: {status: "${steps.invoice.status}"}
    timeout: 5s

output: {}
