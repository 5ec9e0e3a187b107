x-pages:
  - &first {reply: {customers: [{id: 1}, {id: 2}], next: 2}}
  - &last {reply: {customers: [{id: 3}], next: null}}

mocks:
  pages/read: [*first, *last]
  pages/write: [{reply: {stored: 2}}, {reply: {stored: 1}}]

tests:
  the first night copies everybody, page by page:
    expect:
      output: {written: 3}
      calls:
        pages/read: [{path: /customers}, {path: "/customers?cursor=2"}]
        pages/write:
          - body: {customers: [{id: 1}, {id: 2}]}
          - body: {customers: [{id: 3}]}

  a later night asks only for what has changed:
    run: {last_success_at: 2026-03-01T01:30:00Z}
    mocks:
      pages/read: *last
    expect:
      calls:
        pages/read: {path: "/customers?changed_since=2026-03-01T01%3A30%3A00.000Z"}

  a page that cannot be written stops the sync before the next is read:
    mocks:
      pages/write: {status: 422}
    expect:
      error: {step: pages/0/write}
      calls: {pages/read: 1}
