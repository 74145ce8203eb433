extends: filter
description: For replies that explain at length and never reach a query.
prompt:
  rules:
    - Reply with the query and nothing else.
  task_suffix: Write the query.
