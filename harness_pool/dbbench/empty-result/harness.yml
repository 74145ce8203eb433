extends: lookup
description: For giving up when an exact filter finds no row.
hooks:
  - id: loosen-filter
    event: after_tool
    when:
      call_matches: (?i)^\s*select\b
      result_matches: ^\[\]$
    message: No row matched. Try LIKE with a part of the value. If there is still none, the answer is none.
