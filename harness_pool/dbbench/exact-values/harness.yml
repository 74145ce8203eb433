extends: insert
description: For written values that differ from the task's in commas, units or zeros.
