route: POST /timers/{number}
sequential: true
input: {number: integer, due: string}
steps:
  pause:
    wait: {until: "${timestamp('1970-01-01T00:00:00Z') + duration(input.due)}"}
  fire:
    post: ${env.BACKEND_URL}/fired/${input.number}
output: {}
