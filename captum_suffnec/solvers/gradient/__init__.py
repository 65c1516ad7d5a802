"""Solvers that descend on a relaxed set."""
