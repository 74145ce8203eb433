extends: insert
description: For a write that is repeated because it shows no rows.
hooks:
  - id: write-worked
    event: after_tool
    when:
      call_matches: (?i)^\s*(insert|update|delete)\b
      last_error_is: none
    message: The statement ran. Give the final answer now.
  - id: same-insert
    event: before_tool
    when:
      call_matches: (?i)^\s*insert\b
      duplicate_call_gte: 2
    message: You sent this already. Mend it if it failed, or else give the final answer.
