input: {reference: cart-1}

mocks:
  invoice: {reply: {status: paid}}
  deliver: {}

tests:
  the bank's word is passed on:
    expect:
      status: succeeded
      calls:
        deliver: {flow: checkout, key: cart-1, name: payment, with: {status: paid}}

  a callback that the bank does not confirm sends nothing:
    mocks:
      invoice: {reply: {status: open}}
    expect:
      error: {step: unpaid, status: 409}
      calls: {deliver: 0}

  the bank is told when the checkout has given up:
    mocks:
      deliver: {status: 410}
    expect:
      error: {step: deliver, status: 410}
