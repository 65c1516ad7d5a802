"""Calling the user's model, and reading its output."""
