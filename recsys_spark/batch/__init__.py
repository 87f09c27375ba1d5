"""The Spark scoring jobs."""
