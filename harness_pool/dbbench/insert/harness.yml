extends: h0
description: For a new row that is described but never added.
prompt:
  examples:
    - task: |
        The table is Kite Club. Its columns are Member,Kite,Joined.
        Question: Mira Holt joined in 2014 with the kite Delta. Record this.
      steps:
        - tool: execute_sql
          arguments:
            query: INSERT INTO `Kite Club` (`Member`, `Kite`, `Joined`) VALUES ('Mira Holt', 'Delta', '2014')
          result: "[]"
        - tool: commit_final_answer
          arguments:
            answers: ["done"]
