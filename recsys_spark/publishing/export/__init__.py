"""Copying the published run to a database, to tables of another format, or to files."""
