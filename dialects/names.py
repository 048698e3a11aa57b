"""Names that never collide."""

import re
from collections.abc import Iterable

_SUFFIX = re.compile(r"\.\d+$")


class Names:
    """Hands out each name once. Asked for a taken one, it numbers the stem: x, x.1, x.2."""

    def __init__(self, taken: Iterable[str] = ()):
        self._taken = set(taken)
        self._last_suffix: dict[str, int] = {}

    def fresh(self, wanted: str) -> str:
        name = wanted
        if name in self._taken:
            stem = _SUFFIX.sub("", wanted)
            suffix = self._last_suffix.get(stem, 0)
            while name in self._taken:
                suffix += 1
                name = f"{stem}.{suffix}"
            self._last_suffix[stem] = suffix
        self._taken.add(name)
        return name
