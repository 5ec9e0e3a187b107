# The calls are optional, so that how a run ends depends only on its signal.
route: POST /approvals
key: ${input.number}
input: {number: string, pause: string}
services: _services.yaml
sequential: true
steps:
  ask: {service: backend, post: /messages, optional: true}
  pause:
    wait: ${input.pause}
  # A wait of over 5 s is parked.
  decision:
    wait: {signal: decision}
    timeout: 6s
  refused: {when: "${!steps.decision.approved}", return: {approved: false}}
  pay: {service: backend, post: /payouts, optional: true}
output: {approved: true}
