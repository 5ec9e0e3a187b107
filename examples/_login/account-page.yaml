# This needs CRM_SECRET, so it is in a folder that `stepweave serve examples` leaves out.
name: account-page
description: A page from three backends, one of which needs a login and is cached.
route: GET /users/{user_id}/account
deadline: 3s

input:
  user_id: integer

services:
  crm:
    url: ${env.SHOP_URL}/crm
    timeout: 2s
    retry: 2
    auth:
      oauth2:
        token_url: ${env.SHOP_URL}/crm/token
        client_id: shop
        client_secret: ${env.CRM_SECRET}

steps:
  member:
    service: crm
    get: /members/${input.user_id}
    cache: {ttl: 30s, stale: 10m}
  balance:
    get: ${env.SHOP_URL}/accounts/${input.user_id}
    timeout: 2s
  coupons:
    get: ${env.SHOP_URL}/coupons/${input.user_id}
    timeout: 300ms
    optional: true

output:
  tier: ${steps.member.tier}
  balance: ${steps.balance.amount}
  coupons: ${steps.coupons.?count}
