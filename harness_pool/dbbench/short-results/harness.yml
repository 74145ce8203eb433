extends: look-first
description: For long results that crowd the question out of the context.
context:
  tool_result_pruner:
    threshold_chars: 300
    head_chars: 240
  compaction:
    threshold_ratio: 0.7
    retain_ratio: 0.3
