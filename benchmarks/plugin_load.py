"""`load` for the plugin, and for its floor: a bare workflow that sends Temporal the same commands."""

from pathlib import Path

from load import LATENCY, compare
from load_activities import UNDO
from load_sides import BareSteps, FloorSteps, PluginSteps


def run(scratch: Path, size: float) -> None:
    undo = {"from `recovery.undo` to the compensation": ((UNDO, "release"), LATENCY)}
    compare("plugin", (PluginSteps, BareSteps, FloorSteps), undo, scratch, size)
