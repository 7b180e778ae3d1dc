"""One module per command. Each parses its options, calls a workflow and prints the result."""
