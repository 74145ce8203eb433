"""Everything around the model: the harness format, pools and the agent loop."""
