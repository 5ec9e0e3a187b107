input: {user_id: 1001}

mocks:
  member: {reply: {tier: gold}, delay: 150ms}
  balance: {reply: {amount: 128.5}, delay: 200ms}
  coupons: {reply: {count: 3}, delay: 100ms}

tests:
  the calls run at once, and only the CRM gets the token:
    expect:
      output: {tier: gold, balance: 128.5, coupons: 3}
      elapsed: 200ms
      calls:
        member: {headers: {authorization: Bearer test-token}}
        balance: {headers: {authorization: null}}

  the page does not wait for coupons that hang:
    mocks:
      coupons: {hang: true}
    expect:
      status: degraded
      output: {tier: gold, balance: 128.5, coupons: null}
      elapsed: 300ms

  a token that was revoked is replaced:
    mocks:
      member: [{status: 401}, {reply: {tier: gold}}]
    expect:
      status: succeeded
      calls: {member: 2}

  there is no page without a balance:
    mocks:
      balance: {status: 500, delay: 10ms}
    expect:
      error: {step: balance, status: 500}
      outcomes: {member: cancelled, coupons: cancelled}
