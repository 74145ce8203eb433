extends: lookup
description: For a final answer given before any statement has worked.
memory:
  fields:
    - name: result
      extractor: last_result
      label: Last result
context:
  state_injection:
    mode: never
hooks:
  - id: no-result-yet
    event: before_complete
    when:
      memory_missing: result
    message: No statement has worked yet. Run one before you answer.
