extends: count
description: For running out of rounds without a final answer.
memory:
  fields:
    - name: rounds
      extractor: remaining_steps
      label: Rounds left
context:
  state_injection:
    mode: always
    max_chars: 40
hooks:
  - id: last-round
    event: after_tool
    when:
      tool: execute_sql
      remaining_steps_lte: 1
    message: This is the last round. Give the final answer.
