"""Item steps: loops that the runner drives, calling the job's function for each item."""
