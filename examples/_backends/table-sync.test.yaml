started_at: 2026-03-01T02:00:00Z

mocks:
  table: {count: 0}
  pages:
    - {reply: {customers: [{id: 1, active: true}, {id: 2, active: false}], next: 2}}
    - {reply: {customers: [{id: 3, active: true}], next: null}}
  write/0: {reply: [{id: 2}]}
  write/1: {reply: [{id: 3}]}

tests:
  each page is one statement:
    expect:
      output: {read: 3, changed: 2}
      calls:
        write:
          - params: ["2026-03-01T02:00:00.000Z", [{id: 1, active: true}, {id: 2, active: false}]]
          - params: ["2026-03-01T02:00:00.000Z", [{id: 3, active: true}]]

  a page that deadlocks is written again:
    mocks:
      write/0: [{code: 40P01}, {reply: [{id: 2}]}]
    expect:
      output: {read: 3, changed: 2}
      calls: {write: 3}

  a row that the table refuses fails the sync:
    mocks:
      write/1: {code: "23502", reply: null value in column "active"}
    expect:
      error: {step: write/1, code: "23502"}
