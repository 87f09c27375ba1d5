"""File systems, and the output folder's finished folders, manifests and locks."""
