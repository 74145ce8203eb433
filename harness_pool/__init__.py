"""The shipped harness pools, one folder per environment."""
