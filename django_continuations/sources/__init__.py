"""What a resumable loop can walk: QuerySets, sequences and CSV files."""
