input: {order: A-1, sku: teapot, card: good, amount: 24.50}

mocks:
  hold: {}
  charge: {reply: {id: 1}}
  undo hold: {status: 204}

tests:
  the hold and the charge both carry the order's number:
    expect:
      output: {charge_id: 1}
      calls:
        hold: {method: PUT, path: /legacy/holds/A-1}
        charge: {body: {reference: A-1, card: good, amount: 24.50}}

  a hold whose reply is lost is sent again:
    mocks:
      hold: [{lost: connection reset}, {}]
    expect:
      status: succeeded
      calls: {hold: 2, charge: 1}

  a charge that is turned away is sent again:
    mocks:
      charge: [{status: 429}, {reply: {id: 1}}]
    expect:
      status: succeeded
      calls: {charge: 2}

  a declined card releases the hold:
    mocks:
      charge: {status: 402}
    expect:
      status: failed
      calls:
        undo hold: {method: DELETE, path: /legacy/holds/A-1}

  a charge whose reply is lost is not sent again:
    mocks:
      charge: {lost: connection reset}
    expect:
      status: stuck
      calls: {charge: 1, undo hold: 0}

  a charge that is answered 503 is not sent again:
    mocks:
      charge: {status: 503}
    expect:
      status: stuck
      calls: {charge: 1, undo hold: 0}
