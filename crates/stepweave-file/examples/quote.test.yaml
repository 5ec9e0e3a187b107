input:
  basket: [{sku: teapot, quantity: 1}, {sku: mug, quantity: 4}]

mocks:
  lines: [{reply: {amount: 24.5}}, {reply: {amount: 29}}]
  tax_rate: {reply: 0.19}

tests:
  tax is added to the sum of the lines:
    expect:
      output: {lines: [{amount: 24.5}, {amount: 29}], total: 63.67}
      calls:
        tax_rate: {with: DE}

  one unknown product fails the quote:
    mocks:
      lines/1: {error: no such product}
    expect:
      error: {step: lines/1, message: no such product}
