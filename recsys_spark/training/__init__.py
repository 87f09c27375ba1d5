"""Searching settings, choosing the champion, refitting, cross-validation and saved models."""
