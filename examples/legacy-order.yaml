name: legacy-order
description: Hold the goods and charge a card, on a backend that keeps no idempotency keys.
route: POST /legacy-orders
key: ${input.order}
sequential: true

input: {order: string, sku: string, card: string, amount: number}

steps:
  hold:
    put: ${env.SHOP_URL}/legacy/holds/${input.order}
    body: {sku: "${input.sku}"}
    timeout: 5s
    retry: 3
    undo:
      delete: ${env.SHOP_URL}/legacy/holds/${input.order}
  # accept unrepeatable-write: every request that arrives is a charge
  charge:
    post: ${env.SHOP_URL}/legacy/charges
    body: {reference: "${input.order}", card: "${input.card}", amount: "${input.amount}"}
    timeout: 10s
    retry: {attempts: 3, when: "${error.status == 429}"}
    pass_status: [402]
    commit: true

output:
  charge_id: ${steps.charge.id}
