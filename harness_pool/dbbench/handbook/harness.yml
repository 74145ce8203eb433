extends: h0
description: For harder questions and statements that fail on a detail of MySQL.
tool_view:
  helper_tool: true
