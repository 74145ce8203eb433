extends: h0
description: For changes that add a row or hit the wrong ones.
prompt:
  examples:
    - task: |
        The table is Bakery Stock. Its columns are Loaf,Price,Shelf.
        Question: Change the price of the loaf Rye to 3.20.
      steps:
        - tool: execute_sql
          arguments:
            query: UPDATE `Bakery Stock` SET `Price` = '3.20' WHERE `Loaf` = 'Rye'
          result: "[]"
        - tool: commit_final_answer
          arguments:
            answers: ["done"]
