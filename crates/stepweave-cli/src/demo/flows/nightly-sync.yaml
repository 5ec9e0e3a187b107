name: nightly-sync
description: Each night, copy the customers who have changed to the warehouse, a page at a time.
schedule: {cron: "30 2 * * *", zone: Europe/Berlin}
deadline: 4h

steps:
  # Each round is journalled, so a crash repeats at most one page. `keep: last` keeps memory and journal flat.
  pages:
    flow: _sync-page.yaml
    with:
      since: ${run.last_success_at}
      cursor: ${previous.?next}
      written: ${previous.?written}
    repeat:
      while: ${previous.next != null}
      keep: last

output:
  written: ${steps.pages.written}
