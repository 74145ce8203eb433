"""Which siblings to try on a task."""
