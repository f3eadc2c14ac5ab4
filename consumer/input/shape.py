"""The parts of a record that some paths can reach. A format need not keep any other."""

from collections import defaultdict
from collections.abc import Collection

from consumer.settings.paths import Match, Path


class Shape:
    """Of a map, or of each map in a list. With None for its paths, it keeps everything."""

    def __init__(self, paths: Collection[Path] | None) -> None:
        self.whole = paths is None
        self._onward: dict[str, list[Path]] = defaultdict(list)
        for path in paths or ():
            for index, step in enumerate(path):
                if isinstance(step, Match):
                    self._onward[step.key].append(())
                elif isinstance(step, str):
                    self._onward[step].append(path[index + 1 :])
                    break
        self.keys = {key: Shape(rest) for key, rest in sorted(self._onward.items())}

    def under(self, key: str) -> Shape | None:
        """None if the key's value is not read."""
        return self if self.whole else self.keys.get(key)

    def under_any(self) -> Shape:
        """For a map whose keys are not known beforehand."""
        paths = [path for rest in self._onward.values() for path in rest]
        return self if self.whole else Shape(paths)
