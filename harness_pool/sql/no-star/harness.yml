extends: lookup
description: For SELECT * where one column was asked for.
hooks:
  - id: name-the-column
    event: before_complete
    when:
      call_matches: '(?i)select\s+\*'
    message: Select only the column that the question asks for.
