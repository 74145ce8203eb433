"""Tasks, tools and verifiers."""
