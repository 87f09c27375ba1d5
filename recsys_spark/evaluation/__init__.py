"""Metrics, model selection, cross-validation and tuning."""
