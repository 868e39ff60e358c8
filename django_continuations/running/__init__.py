"""One execution from claim to outcome, and the recovery of those that died."""
