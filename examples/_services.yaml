# The backends of the flows that wait and of the nightly sync. The demo shop plays all three.
# Each applies an idempotency key once, so `retry` covers its writes too.
shop:
  url: ${env.SHOP_URL}
  timeout: 3s
  retry: 3
  idempotent: true
mail:
  url: ${env.SHOP_URL}/mail
  timeout: 3s
  retry: 3
  idempotent: true
bank:
  url: ${env.SHOP_URL}/bank
  timeout: 3s
  retry: 3
  idempotent: true
