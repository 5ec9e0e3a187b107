backend:
  url: ${env.SHOP_URL}
  timeout: 2s
  retry: {attempts: 3, backoff: 5ms, attempt_timeout: 500ms}
  idempotent: true
