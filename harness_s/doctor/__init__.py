"""`harness-s doctor`: what would keep a run from working, and how to mend it."""
