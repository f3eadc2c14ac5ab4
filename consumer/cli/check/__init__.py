"""`ucb check`: reads a sample of the input with the worker's code, and says what to change."""
