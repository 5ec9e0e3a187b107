input: {sku: teapot}

mocks:
  product: {reply: {sku: teapot, category: kitchen}, delay: 50ms}
  stock: {reply: {available: 3}, delay: 80ms}
  price: {reply: {amount: 24.5}, delay: 60ms}
  labels: {reply: [new], delay: 40ms}
  related_skus: {reply: [mug, samovar], delay: 50ms}
  related/0: {reply: {sku: mug}, delay: 50ms}
  related/1: {reply: {sku: samovar}, delay: 50ms}

tests:
  labels wait only for the product:
    expect:
      status: succeeded
      elapsed: 100ms
      calls:
        labels: {path: "/labels?category=kitchen"}
        related: [{path: /products/mug}, {path: /products/samovar}]

  a missing recommendation is left out:
    mocks:
      related/1: {status: 404}
    expect:
      status: degraded
      output:
        product: {sku: teapot, category: kitchen}
        in_stock: true
        price: 24.5
        labels: [new]
        related: [{sku: mug}]

  a slow product call is hedged:
    mocks:
      product: [{hang: true}, {reply: {category: kitchen}, delay: 50ms}]
    expect:
      status: succeeded
      calls: {product: 2}
      elapsed: 190ms

  the page does without recommendations:
    mocks:
      related_skus: {error: connection refused}
    expect:
      outcomes: {related_skus: degraded, related: succeeded}
      calls: {related: 0}

  the page cannot do without a price:
    mocks:
      price: {status: 500}
    expect:
      error: {step: price, status: 500}
      calls: {price: 2}
