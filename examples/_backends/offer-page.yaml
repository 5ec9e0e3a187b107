# The database needs a table such as: CREATE TABLE purchases (user_id bigint, sku text, quantity integer)
name: offer-page
description: One page from an HTTP API, a database and a gRPC service.
route: GET /users/{user_id}/offers/{sku}
deadline: 2s

input:
  user_id: integer
  sku: string

services:
  catalog: {url: "${env.SHOP_URL}", timeout: 800ms, retry: 2}
  db: {url: "${env.DATABASE_URL}", timeout: 800ms}
  pricing: {url: "${env.PRICING_URL}", proto: pricing.proto, timeout: 800ms, retry: 2}

steps:
  product:
    service: catalog
    get: /products/${input.sku}
  history:
    service: db
    sql: >
      SELECT coalesce(sum(quantity), 0) AS bought FROM purchases
      WHERE user_id = ${input.user_id} AND sku = ${input.sku}
    rows: one
    read_only: true
    fallback: {bought: 0}
  quote:
    service: pricing
    grpc: shop.Pricing/GetQuote
    body:
      sku: ${input.sku}
      earlier_purchases: ${steps.history.bought}
    pass_status: 404

output:
  product: ${steps.product}
  bought_before: ${steps.history.bought}
  price: ${fixed((steps.quote.price_cents - steps.quote.discount_cents) / 100, 2)}
  valid_until: ${steps.quote.valid_until}
