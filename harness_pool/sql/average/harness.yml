extends: h0
description: For averages that gain a needless condition or grouping.
prompt:
  examples:
    - task: |
        Table lamps(design, finish, watts, units)
        What is the average watts of all lamps?
      steps:
        - tool: run_sql
          arguments:
            query: SELECT AVG(watts) FROM lamps;
