input: {number: E-17, approved: true}

tests:
  the decision goes to the expense:
    mocks:
      send: {}
    expect:
      status: succeeded
      calls:
        send: {flow: approval, key: E-17, name: decision, with: {approved: true}}

  a decision that comes too late is refused:
    mocks:
      send: {status: 410}
    expect:
      error: {step: send, status: 410}
