name: approval-decision
description: Send a decision to the expense that waits for it.
# Whoever can reach this route can approve, so have your proxy let only approvers through.
route: POST /expenses/{number}/decision
input: {number: string, approved: boolean}
steps:
  # The caller gets 404 for an unknown expense, 409 if it was decided otherwise, and 410 if it is too late.
  send:
    signal: {flow: approval, key: "${input.number}", name: decision}
    with: {approved: "${input.approved}"}
    timeout: 5s
output: {}
