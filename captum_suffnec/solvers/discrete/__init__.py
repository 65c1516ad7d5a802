"""Solvers that try hard sets only."""
