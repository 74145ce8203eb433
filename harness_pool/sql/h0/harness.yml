description: The base harness. It states the job and shows no example.
prompt:
  system: You answer questions about a database.
