"""The harness-s command."""
