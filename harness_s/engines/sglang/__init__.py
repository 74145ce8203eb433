"""The `sglang` engine: token in, token out, over HTTP."""
