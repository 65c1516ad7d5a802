"""The keywords that public callables share, and how their signatures show them."""
