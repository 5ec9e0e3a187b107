schedule: {every: 200ms, overlap: allow}
deadline: 12s
steps:
  pages:
    flow: _sync-page.yaml
    with: {read: "${previous.?read}"}
    repeat: {while: "${previous.read < 5}", every: 10ms, keep: last}
  miscounted:
    when: ${steps.pages.read != 5}
    fail: {status: 500, message: The loop ended early or late}
