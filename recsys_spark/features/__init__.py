"""Named features of items, users and pairs. Training and scoring call the same code."""
