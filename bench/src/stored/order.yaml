description: A read, two writes that can be undone, and a commit. Each needs the one before it.
route: POST /users/{user_id}/orders

input:
  user_id: integer

steps:
  user:
    get: ${env.SHOP_URL}/users/${input.user_id}
    timeout: 5s
  lock:
    post: ${env.SHOP_URL}/locks
    body: {user: "${steps.user.id}"}
    timeout: 5s
    retry: 2
    undo:
      delete: ${env.SHOP_URL}/locks/${key}
  create:
    post: ${env.SHOP_URL}/orders
    body: {lock: "${steps.lock.id}"}
    timeout: 5s
    retry: 2
    undo:
      delete: ${env.SHOP_URL}/orders/${key}
  pay:
    post: ${env.SHOP_URL}/payments
    body: {order: "${steps.create.id}"}
    timeout: 5s
    retry: 2
    commit: true

output:
  name: ${steps.user.name}
  order: ${steps.create.id}
  paid: ${steps.pay.amount}
