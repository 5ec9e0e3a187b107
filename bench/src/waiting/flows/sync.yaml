route: POST /syncs
background: true
deadline: 1h
steps:
  pages:
    flow: _page.yaml
    with: {page: "${iteration}"}
    repeat:
      while: ${previous.has_more}
      max: 1000000
      keep: last
output: {}
