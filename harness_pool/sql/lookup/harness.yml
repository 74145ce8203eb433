extends: h0
description: For mixing up the column to return with the one to match.
prompt:
  examples:
    - task: |
        Table boxes(label, shelf, width, items)
        What is the width for the label 'Wren'?
      steps:
        - tool: run_sql
          arguments:
            query: SELECT width FROM boxes WHERE label = 'Wren';
