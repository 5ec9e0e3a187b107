input: {user_id: 7, sku: teapot}

mocks:
  product: {reply: {name: Teapot}, delay: 80ms}
  history: {reply: {bought: 3}, delay: 20ms}
  quote:
    reply: {price_cents: 2450, discount_cents: 150, valid_until: "2027-01-01T00:00:00Z"}
    delay: 30ms

tests:
  the quote waits only for the database:
    expect:
      elapsed: 80ms
      output: {product: {name: Teapot}, bought_before: 3, price: "23.00", valid_until: "2027-01-01T00:00:00Z"}
      calls:
        history: {params: [7, teapot]}
        quote: {body: {sku: teapot, earlier_purchases: 3}}

  the page does without the database:
    mocks:
      history: {error: connection refused}
    expect:
      status: degraded
      calls:
        quote: {body: {sku: teapot, earlier_purchases: 0}}

  a quote is asked for again:
    mocks:
      quote: [{code: UNAVAILABLE}, {reply: {price_cents: 2450}}]
    expect:
      output: {product: {name: Teapot}, bought_before: 3, price: "24.50", valid_until: null}

  a product without a price is not found:
    mocks:
      quote: {code: NOT_FOUND}
    expect:
      error: {step: quote, status: 404}
      calls: {quote: 1}
