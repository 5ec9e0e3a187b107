route: POST /approvals/{number}/decision
input: {number: string, approved: boolean}
steps:
  send:
    signal: {flow: approval, key: "${input.number}", name: decision}
    with: {approved: "${input.approved}"}
    timeout: 20s
output: {}
