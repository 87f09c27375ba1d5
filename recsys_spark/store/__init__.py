"""The output folder: storage, manifests, checks and publishing."""
