input: {run: string}
forward_headers: [x-user]
steps:
  entry:
    post: ${env.BACKEND}/${input.run}/audit
    retry: 3
    undo:
      delete: ${env.BACKEND}/${input.run}/undo-audit?of=${key}
output:
  entry: ${steps.entry}
