extends: h0
description: For answers that are guessed without reading the table.
prompt:
  examples:
    - task: |
        The table is Ferry Routes. Its columns are Route,Home port,Vessel.
        Question: Which vessel has the home port Arvik?
      steps:
        - tool: execute_sql
          arguments:
            query: SELECT `Vessel` FROM `Ferry Routes` WHERE `Home port` = 'Arvik'
          result: "[('Grey Heron',)]"
        - tool: commit_final_answer
          arguments:
            answers: ["Grey Heron"]
