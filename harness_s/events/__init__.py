"""The nouns that every other part speaks: events, trajectories and their exact bytes."""
