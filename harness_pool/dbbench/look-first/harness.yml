extends: h0
description: For filters and new values in another format than the table's.
prompt:
  rules:
    - Look at a row first, and write values the way the table does.
  examples:
    - task: |
        The table is Choir Concerts. Its columns are Day,Hall.
        Question: In which hall was the concert on the third of June?
      steps:
        - tool: execute_sql
          arguments:
            query: SELECT * FROM `Choir Concerts` LIMIT 1
          result: "[('May 9', 'Old Mill')]"
        - tool: execute_sql
          arguments:
            query: SELECT `Hall` FROM `Choir Concerts` WHERE `Day` = 'June 3'
          result: "[('Corn Barn',)]"
        - tool: commit_final_answer
          arguments:
            answers: ["Corn Barn"]
