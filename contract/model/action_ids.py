"""The actions that a request names: one id, or several ids and ranges such as `a21..a40`."""

import re
from dataclasses import dataclass
from functools import lru_cache

from takeback.contract.model.journal import Segment, action_number

MOST_NAMED = 100
_RANGE = re.compile(r"a([0-9]{1,9})\.\.a?([0-9]{1,9})")


@dataclass(frozen=True)
class ActionIds:
    ids: tuple[str, ...]
    ranges: tuple[range, ...] = ()
    """Ranges of action numbers, so the parts of a split action are in them too."""

    def __contains__(self, id: str) -> bool:
        return id in self.ids or any(action_number(id) in each for each in self.ranges)

    def may_be_in(self, segment: Segment) -> bool:
        if segment.numbers is None or any(map(segment.may_hold, self.ids)):
            return True
        return any(each.start <= segment.numbers[1] and segment.numbers[0] < each.stop for each in self.ranges)


def read_action_ids(given: str | list[str]) -> ActionIds:
    return _read((given,) if isinstance(given, str) else tuple(given))


@lru_cache(8)
def _read(given: tuple[str, ...]) -> ActionIds:
    matches = {each: _RANGE.fullmatch(each) for each in given}
    ranges = (range(int(match[1]), int(match[2]) + 1) for match in matches.values() if match)
    return ActionIds(tuple(each for each, match in matches.items() if not match), tuple(ranges))


def spelling(numbers: range) -> str:
    return f"a{numbers.start}..a{numbers.stop - 1}"
