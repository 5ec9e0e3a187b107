env: {WEBHOOK_SECRET: whsec_test}
started_at: 2026-01-01T00:00:00Z
body: '{"type": "invoice.paid", "data": {"reference": "cart-1", "status": "paid"}, "new_field": [1]}'
headers:
  content-type: application/json
  x-timestamp: "1767225590"
  x-signature: 0782d421254924900e09bbbffad261c872003d8ab80a5c37732fb8c950f580d3

mocks:
  deliver: {}

tests:
  a signed payment reaches its checkout:
    expect:
      status: succeeded
      calls:
        deliver: {flow: checkout, key: cart-1, name: payment, with: {status: paid}}

  a body that was changed is refused:
    body: {type: invoice.paid, data: {reference: cart-2, status: paid}}
    expect:
      error: {step: forged, status: 401}
      calls: {deliver: 0}

  a delivery that is sent again an hour later is refused:
    started_at: 2026-01-01T01:00:00Z
    expect:
      error: {step: stale, status: 401}

  an event of another type is accepted and ignored:
    body: '{"type": "customer.created"}'
    headers:
      x-signature: cd2c8b86a2d7f979d86553fd981e7121ac6e42b461b95f5e01f58ea65862c0a5
    expect:
      output: {}
      calls: {deliver: 0}
