"""The `ranker` model and its parts."""
