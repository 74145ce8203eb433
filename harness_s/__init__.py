"""Harness-S: GRPO for tool-using agents, with rescue by sibling harnesses, driven from an event log."""
