# To serve this beside checkout.yaml, set WEBHOOK_SECRET and take the `_` off its name.
name: payment-webhook
description: Take the bank's signed webhook, and pass the payment on to the checkout that waits for it.
route: POST /payments/webhook
sequential: true

steps:
  # The bank signs the time of sending, a dot, and the body's exact bytes.
  signed_at:
    value: ${request.headers['x-timestamp'].orValue('')}
  forged:
    when: >
      ${!secureEquals(request.headers['x-signature'],
                      hex(hmac('sha256', env.WEBHOOK_SECRET, bytes(steps.signed_at + '.') + request.raw)))}
    fail: {status: 401, message: The signature is wrong}
  # Without this, whoever once saw a delivery could send it again at any time.
  stale:
    when: ${abs(int(timestamp(run.started_at)) - int(steps.signed_at)) > 300}
    fail: {status: 401, message: The signature is more than five minutes old}
  # The bank also sends events of other types, and sends each again until it gets a 2xx.
  other:
    when: ${!request.body.type.startsWith('invoice.')}
    return: {}
  # The same event again succeeds. One that comes after the checkout has given up gets 410.
  deliver:
    signal: {flow: checkout, key: "${request.body.data.reference}", name: payment}
    with: {status: "${request.body.data.status}"}
    timeout: 5s

output: {}
