extends: per-group
description: For malformed queries that use up the turns.
tool_view:
  description_suffix: The first query that runs is final.
  helper_tool: true
