extends: sum
description: For sending the same failing query again.
memory:
  fields:
    - {name: failed, extractor: last_call, label: Do not repeat}
    - {name: tries, extractor: remaining_steps, label: Tries left}
context:
  state_injection: {mode: on_error, max_chars: 300}
hooks:
  - id: changed-query
    event: before_tool
    when: {duplicate_call_gte: 2}
    message: That query already failed. Change it.
