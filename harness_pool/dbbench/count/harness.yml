extends: h0
description: For listing rows when the question asks how many.
prompt:
  examples:
    - task: |
        The table is Orchard Trees. Its columns are Tree,Fruit,Planted.
        Question: How many trees bear the fruit quince?
      steps:
        - tool: execute_sql
          arguments:
            query: SELECT COUNT(*) FROM `Orchard Trees` WHERE `Fruit` = 'quince'
          result: "[(4,)]"
        - tool: commit_final_answer
          arguments:
            answers: ["4"]
