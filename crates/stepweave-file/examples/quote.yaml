name: quote
description: Price a basket with the functions that quote.rs registers.
deadline: 1s

input:
  basket: list
  country: {type: string, default: DE}

steps:
  lines:
    for_each: ${input.basket}
    call: price_line
    with: ${item}
    timeout: 200ms
  tax_rate:
    call: tax_rate
    with: ${input.country}
    timeout: 200ms

output:
  lines: ${steps.lines}
  total: ${round(sum(steps.lines.map(line, line.amount)) * (1 + steps.tax_rate), 2)}
