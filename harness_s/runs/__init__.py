"""A run's state and decisions, which are pure, and the coordinator that acts on them."""
