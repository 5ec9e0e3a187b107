input: {number: E-17, amount: 250.00}

mocks:
  ask: {status: 202}
  remind decision: {status: 202}
  pay: {reply: {id: 1}}

tests:
  an approval on the third day is paid, after two reminders:
    signals:
      decision: {at: 2d 6h, value: {approved: true}}
    expect:
      output: {approved: true}
      elapsed: 2d 6h
      calls:
        ask: {body: {about: E-17}}
        remind decision: 2
        pay: {body: {amount: 250.00}}

  a refusal pays nothing:
    signals:
      decision: {at: 1h, value: {approved: false}}
    expect:
      status: succeeded
      output: {approved: false}
      calls: {remind decision: 0, pay: 0}

  a reminder that fails does not end the wait:
    mocks:
      remind decision: {status: 500}
    signals:
      decision: {at: 36h, value: {approved: true}}
    expect:
      output: {approved: true}

  nobody decides:
    expect:
      error: {step: decision, kind: timeout}
      elapsed: 3d
      calls: {pay: 0}
