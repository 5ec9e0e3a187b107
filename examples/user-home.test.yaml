input: {user_id: 1001}

mocks:
  profile: {reply: {id: 1001}, delay: 200ms}
  balance: {reply: {amount: 128.5}, delay: 350ms}
  coupons: {reply: {count: 3}, delay: 100ms}

tests:
  the lookups run at once:
    expect:
      status: succeeded
      output: {profile: {id: 1001}, balance: 128.5, coupons: 3}
      elapsed: 350ms

  slow coupons fall back and hold nothing up:
    mocks:
      coupons: {reply: {count: 3}, delay: 600ms}
    expect:
      output: {profile: {id: 1001}, balance: 128.5, coupons: 0}
      outcomes: {coupons: degraded}
      elapsed: 350ms

  without a profile the run fails at once:
    mocks:
      profile: {status: 500, delay: 10ms}
    expect:
      error: {step: profile, status: 500}
      outcomes: {balance: cancelled, coupons: cancelled}
      elapsed: 10ms
