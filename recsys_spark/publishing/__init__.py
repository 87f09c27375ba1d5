"""Writing and checking a run, moving the pointer, rollback, retention and erasure."""
