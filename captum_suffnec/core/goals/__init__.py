"""What counts as success for a set. Every gap is computed here."""

from captum_suffnec.core.goals.match import Goal

__all__ = ["Goal"]
