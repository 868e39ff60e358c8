"""Real servers, workers and browsers for the tests, the fault run and the benchmarks."""
