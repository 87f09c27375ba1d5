"""From typed events to a prepared dataset, in Spark: indices, splits, samples and item statistics."""
