extends: update
description: For an UPDATE or DELETE that changes every row.
hooks:
  - id: needs-where
    event: before_tool
    when:
      tool: execute_sql
      call_matches: (?i)^\s*(update|delete)\b
      call_lacks: (?i)\bwhere\b
    message: This would change every row. Add a WHERE that picks the rows.
