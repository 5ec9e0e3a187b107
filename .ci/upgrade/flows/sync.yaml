# Steps that are made of several calls.
route: POST /sync
deadline: 10m
sequential: true
forward_headers: [x-user]
input: {run: string, amount: integer}

steps:
  pages:
    get: ${env.BACKEND}/${input.run}/page-${index}
    repeat:
      while: ${previous.id != 'page-2'}
  copy:
    for_each: ${steps.pages}
    concurrency: 2
    post: ${env.BACKEND}/${input.run}/copy-${index}
    body: ${item}
    retry: 3
    undo:
      delete: ${env.BACKEND}/${input.run}/undo-copy-${index}?of=${key}
      timeout: 5m
  audit:
    flow: _audit.yaml
    with: {run: "${input.run}"}
  flush:
    post: ${env.BACKEND}/${input.run}/flush-${index}
    retry: 3
    commit: true
    repeat:
      while: ${previous.id != 'flush-1'}

output:
  ids: ${steps.copy.map(copy, copy.id) + [steps.audit.entry.id] + steps.flush.map(flush, flush.id)}
  half: ${input.amount / 2}
