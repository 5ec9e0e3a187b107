input: {page: integer}
steps:
  read:
    get: ${env.BACKEND_URL}/pages/${input.page}
  write:
    put: ${env.BACKEND_URL}/pages/${input.page}
    body: ${steps.read.records}
output: {has_more: "${steps.read.has_more}"}
