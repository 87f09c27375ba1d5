"""From raw files to a prepared dataset."""
