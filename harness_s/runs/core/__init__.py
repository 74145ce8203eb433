"""The pure core: `evolve` folds the log and `decide` says what comes next. No clock, I/O or randomness."""
