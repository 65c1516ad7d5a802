"""The keys and values of the whole prompt, which spare a shorter one its shared beginning."""

from itertools import takewhile
from typing import Any

from captum_suffnec.frontends.text.encoding import text_config

# These rotate a position differently in a longer prompt.
_LENGTH_DEPENDENT = ("dynamic", "longrope")


class PrefixCache:
    """Holds the first cache that it is offered, if that can be cut at any position."""

    def __init__(self, model: Any) -> None:
        config = text_config(model)
        rope = getattr(config, "rope_parameters", None) or getattr(config, "rope_scaling", None)
        self.is_open = not any(kind in str(rope) for kind in _LENGTH_DEPENDENT)
        self._keyword = ""  # a model takes its cache by the name that it returns it under
        self._ids: list[int] = []
        self._layers: list[Any] = []

    def offer(self, ids: list[int], output: Any) -> None:
        """Take the cache from the model's output for a single row that began with ``ids``."""
        from transformers import DynamicCache, DynamicLayer

        for name, cache in output.items() if self.is_open else ():
            # A sliding window or a recurrent state has forgotten the earlier positions.
            whole = type(cache) is DynamicCache and {*map(type, cache.layers)} == {DynamicLayer}
            if whole and all(one.get_seq_length() >= len(ids) for one in cache.layers):
                self._keyword, self._ids = name, ids
                self._layers = [(one.keys, one.values) for one in cache.layers]
        self.is_open = False

    def shared(self, ids: list[int]) -> int:
        """How many of these tokens need no pass. The last always does, for its logits."""
        pairs = zip(self._ids, ids[:-1], strict=False)
        return sum(takewhile(bool, (known == new for known, new in pairs)))

    def arguments(self, length: int, n_rows: int) -> dict[str, Any]:
        """The model's keywords for rows that all go on from the first ``length`` tokens."""
        from transformers import DynamicCache

        if not length:
            return {}
        cache = DynamicCache()
        for index, pair in enumerate(self._layers):
            keys, values = (one[:, :, :length].expand(n_rows, -1, -1, -1) for one in pair)
            cache.update(keys, values, index)
        return {self._keyword: cache, "use_cache": True}
