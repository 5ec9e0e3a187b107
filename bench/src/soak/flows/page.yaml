route: GET /pages/{id}
deadline: 400ms
input: {id: integer}
services: _services.yaml
pools:
  shop: {limit: 200, queue: 100}
breakers:
  shop: {failure_rate: 0.4, min_calls: 20, window: 1s, open_for: 200ms}
steps:
  profile:
    get: ${env.SHOP_URL}/users/${input.id}
    retry: {attempts: 3, backoff: 5ms, attempt_timeout: 100ms}
    pool: shop
  coupons:
    get: ${env.SHOP_URL}/coupons/${steps.profile.id}
    hedge: 20ms
    timeout: 100ms
    breaker: shop
    fallback: {error: "${error.message}"}
  prices:
    for_each: ${range(3)}
    get: ${env.SHOP_URL}/prices/${item}
    timeout: 80ms
    pool: shop
    optional: true
  offer:
    service: backend
    get: /offers/${input.id % 16}
    timeout: 200ms
    cache: {ttl: 100ms, stale: 2s}
    optional: true
output:
  profile: ${steps.profile}
  coupons: ${steps.coupons}
  prices: ${steps.prices}
  offer: ${steps.offer}
