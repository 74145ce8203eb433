description: The base harness. It states the job and shows no example.
prompt:
  system: You work on a MySQL database. Answer the question or make the change, then give a final answer.
