input: {batch_size: 2}

x-pages:
  - &first {reply: {customers: [{id: 1, active: true}, {id: 2, active: false}, {id: 3, active: true}], next: b}}
  - &last {reply: {customers: [{id: 4, active: true}], next: null}}

mocks:
  pages: [*first, *last]
  write/0: {reply: {stored: 2}}
  write/1: {reply: {stored: 1}}

tests:
  active customers are written in batches:
    expect:
      output: {pages: 2, written: 3, not_written: []}
      calls:
        pages: [{path: /customers}, {path: "/customers?cursor=b"}]
        write:
          - body: {customers: [{id: 1, active: true}, {id: 3, active: true}]}
          - body: {customers: [{id: 4, active: true}]}

  a page that fails is retried without starting over:
    mocks:
      pages: [*first, {status: 503}, *last]
    expect:
      status: succeeded
      calls:
        pages: [{path: /customers}, {path: "/customers?cursor=b"}, {path: "/customers?cursor=b"}]

  a batch that is refused is named in the output:
    mocks:
      write/0: {status: 422}
    expect:
      status: degraded
      output: {pages: 2, written: 1, not_written: [1, 3]}

  a list that never ends is cut off:
    mocks:
      pages: *first
    expect:
      error: {step: pages, message: would never end}
      calls: {pages: 2, write: 0}
