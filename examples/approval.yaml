name: approval
description: Pay an expense once somebody has approved it. approval-decision.yaml sends their decision.
route: POST /expenses
key: ${input.number}
input: {number: string, amount: number}
services: _services.yaml
sequential: true
steps:
  ask: {service: mail, post: /messages, body: {about: "${input.number}"}}
  decision:
    wait: {signal: decision}
    timeout: 3d
    remind: {every: 1d, service: mail, post: /reminders, body: {about: "${input.number}"}}
  refused: {when: "${!steps.decision.approved}", return: {approved: false}}
  pay: {service: bank, post: /payouts, body: {amount: "${input.amount}"}, commit: true}
output: {approved: true}
