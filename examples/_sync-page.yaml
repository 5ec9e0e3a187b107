description: One round of nightly-sync.yaml, which reads a page and writes it.
services: _services.yaml

input:
  since: {type: string, optional: true}
  cursor: {type: integer, optional: true}
  written: {type: integer, default: 0}

steps:
  read:
    service: shop
    get: /customers
    query:
      changed_since: ${input.since}
      cursor: ${input.cursor}
  write:
    service: shop
    post: /warehouse/batches
    body:
      customers: ${steps.read.customers}

output:
  next: ${steps.read.next}
  written: ${input.written + steps.write.stored}
