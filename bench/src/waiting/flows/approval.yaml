route: POST /approvals/{number}
key: ${input.number}
input: {number: integer}
steps:
  decision:
    wait: {signal: decision}
    timeout: 3d
  pay:
    post: ${env.BACKEND_URL}/paid/${input.number}
    body: {approved: "${steps.decision.approved}"}
output: {}
