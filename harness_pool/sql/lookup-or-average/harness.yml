extends: lookup
description: For aggregating one row, or listing many.
prompt:
  examples:
    - task: |
        Table lamps(design, finish, watts, units)
        What is the average watts of all lamps?
      steps:
        - tool: run_sql
          arguments:
            query: SELECT AVG(watts) FROM lamps;
