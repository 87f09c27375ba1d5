"""What every package shares: column names, errors, settings, threads, Spark tasks and the sparse interactions."""
