route: POST /decisions/{number}
input: {number: integer}
steps:
  send:
    signal: {flow: approval, key: "${input.number}", name: decision}
    with: {approved: true}
output: {}
