"""One execution, from its claim to its outcome."""
