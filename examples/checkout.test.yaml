input: {cart: cart-1, sku: teapot}

mocks:
  lock: {reply: {id: 7}}
  create: {reply: {id: 42}}
  invoice: {status: 201}
  ship: {status: 201}
  undo lock: {status: 204}
  undo create: {status: 204}
  undo invoice: {status: 204}

tests:
  a payment in the last minute is shipped:
    signals:
      payment: {at: 29m, value: {status: paid}}
    expect:
      output: {order_id: 42}
      elapsed: 29m
      calls:
        ship: {body: {order_id: 42}}
        undo lock: 0

  a callback that overtakes the bank's reply is kept:
    mocks:
      invoice: {status: 201, delay: 500ms}
    signals:
      payment: {at: 100ms, value: {status: paid}}
    expect:
      status: succeeded
      elapsed: 500ms

  a declined payment is undone at once:
    signals:
      payment: {at: 1m, value: {status: declined}}
    expect:
      error: {step: declined, status: 402}
      elapsed: 1m
      calls: {ship: 0, undo invoice: 1, undo create: 1, undo lock: 1}

  with no callback, it is undone after 30 minutes:
    expect:
      status: failed
      error: {step: payment, kind: timeout}
      elapsed: 30m
      calls: {ship: 0, undo invoice: 1, undo create: 1, undo lock: 1}
