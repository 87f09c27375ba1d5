"""Fitted models as arrays, rules, and list building. Nothing here uses Spark."""
