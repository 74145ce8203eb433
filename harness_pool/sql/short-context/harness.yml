extends: average
description: For long errors and retries that crowd out the question.
context:
  tool_result_pruner: {threshold_chars: 80, head_chars: 60}
  compaction: {threshold_ratio: 0.6, retain_ratio: 0.15}
hooks:
  - id: back-to-the-question
    event: after_tool
    when: {last_error_is: any}
    message: Read the question again, then write a simpler query.
