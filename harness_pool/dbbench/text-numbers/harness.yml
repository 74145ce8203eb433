extends: h0
description: For numbers that are sorted or added as text.
prompt:
  examples:
    - task: |
        The table is Hill Walks. Its columns are Walk,Climb,Region.
        Question: Which walk has the greatest climb?
      steps:
        - tool: execute_sql
          arguments:
            query: SELECT `Walk` FROM `Hill Walks` ORDER BY REPLACE(`Climb`, ',', '') + 0 DESC LIMIT 1
          result: "[('Raven Edge',)]"
        - tool: commit_final_answer
          arguments:
            answers: ["Raven Edge"]
