services: _services.yaml
input:
  read: {type: integer, default: 0}
steps:
  read: {service: backend, get: "/customers/${input.read}"}
output: {read: "${input.read + 1}"}
