"""One module per subject, each with a `run()` that yields results."""
