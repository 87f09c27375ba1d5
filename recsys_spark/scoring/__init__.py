"""Scorers, the top-N path and the Spark jobs that run them."""
