"""What follows from the seed: each run's work, what a person asks of it, and the faults."""

from dataclasses import dataclass
from itertools import count, islice
from random import Random

FILE_DEEDS = ("edit", "create", "delete", "commit", "toggle", "toggle")
TRACKED_DEEDS = ("insert", "post", "mail")
DECLARED_DEEDS = ("book", "charge", "announce", "pay")
MOST_DEEDS = 7
CAST = (
    *(("command", "alone"), ("agent", "alone"), ("workflow", "alone"), ("attached", "alone"), ("agent", "movable")),
    *(("workflow", "alone"), ("command", "team"), ("agent", "alone"), ("command", "alone"), ("workflow", "alone")),
    *(("command", "movable"), ("attached", "team"), ("workflow", "alone"), ("agent", "team")),
)
"""Each run's way in, and its home: one that stands alone, or one of a team's two."""

FAULTS = {
    "kill a worker": (9, 0),
    "freeze a worker": (8, 0),
    "kill a plugin's worker": (6, 10),
    "replace a plugin's worker": (7, 18),
    "freeze a plugin's worker": (6, 10),
    "kill a supervisor": (8, 0),
    "lose a machine": (2, 0),
    "kill the server": (3, 1),
    "cut the connection": (7, 4),
    "fill the store's disk": (8, 3),
    "fill the workspaces' disk": (6, 2),
    "repeat signals": (8, 14),
    "reorder signals": (8, 10),
    "reset a workflow": (7, 10),
    "race approvals": (7, 18),
}
"""How many of each in a hundred: among runs of every kind, and among the plugin's alone."""

_MOVES = (("undo",), ("undo", "redo"), ("rollback",), ("rollback", "redo"), ("takeover",), ("takeover",), ("cancel",))


@dataclass(frozen=True)
class Script:
    id: str
    way: str
    place: str
    deeds: list[str]
    """A kind and its turn, such as `edit0`. `fail3` fails once."""
    moves: list[tuple[int, tuple[str, ...]]]
    """What the person asks for, once that many deeds have begun."""
    ending: tuple[str, ...]
    pause: float
    mail_hold: float
    retry_safe: bool
    database_inside: bool
    is_saga: bool


@dataclass(frozen=True)
class Fault:
    number: int
    kind: str
    gap: float
    """Seconds after the one before."""
    length: float
    dice: int


def kind_of(deed):
    return deed.rstrip("0123456789")


def script(seed, number, plugin_only=False):
    dice = Random(f"{seed} run {number}")
    way, place = ("workflow", "alone") if plugin_only else CAST[number % len(CAST)]
    menu = {"attached": FILE_DEEDS, "workflow": DECLARED_DEEDS + TRACKED_DEEDS}.get(way, FILE_DEEDS + TRACKED_DEEDS)
    if place == "movable":  # A run whose effects name a loopback server stays where it is.
        menu = (*FILE_DEEDS, "insert")
    kinds = dice.choices(menu, k=dice.randint(4, MOST_DEEDS))
    if way == "workflow":
        kinds[dice.randrange(len(kinds))] = "pay"
    if way != "attached" and dice.random() < 0.5:
        kinds[dice.randrange(1, len(kinds))] = "fail"
    moments = sorted(dice.choices(range(1, len(kinds) + 1), k=dice.randint(1, 3)))
    return Script(
        id=f"{way}-{number}",
        way=way,
        place=place,
        deeds=[f"{kind}{turn}" for turn, kind in enumerate(kinds)],
        moves=[(moment, dice.choice(_MOVES)) for moment in moments],
        ending=dice.choice([(), ("take back",), ("take back",), ("take back", "redo", "take back")]),
        pause=dice.choice([0.1, 0.3, 0.6]),
        mail_hold=dice.choice([0, 1, 4, 3600]),
        retry_safe=dice.random() < 0.5,
        database_inside=dice.random() < 0.5 or place == "movable",
        is_saga=dice.random() < 0.25,
    )


def faults(seed, how_many, rate=1, plugin_only=False):
    """About `rate` a second. One of each kind comes first, so that a short run has them all."""
    dice = Random(f"{seed} faults")
    shares = {kind: share[plugin_only] for kind, share in FAULTS.items() if share[plugin_only]}

    def kinds():
        for round in count():
            deck = [kind for kind, share in shares.items() for _ in range(share if round else 1)]
            yield from dice.sample(deck, len(deck))

    def length():
        # One in four outlasts the time in which Temporal misses a heartbeat, or a step.
        return round(dice.uniform(4.5, 6) if dice.random() < 0.25 else dice.uniform(0.2, 2), 2)

    return [
        Fault(number, kind, round(dice.uniform(0.1, 1.9) / rate, 2), length(), dice.getrandbits(32))
        for number, kind in enumerate(islice(kinds(), how_many), 1)
    ]
