"""The objective, the DeepSpeed learner and the files it writes."""
