"""Metrics, and the evaluator that computes them on held-out events."""
