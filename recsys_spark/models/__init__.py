"""One file a model, and the registry."""
