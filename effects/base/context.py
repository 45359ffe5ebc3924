"""What an effect is given when it is described, previewed, reverted or redone."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeVar

if TYPE_CHECKING:
    from takeback.effects.base.recorder import EffectRecorder
    from takeback.effects.files.disk import Disk

T = TypeVar("T")
Outcome = Literal["running", "ok", "failed", "unknown"]


class PreviewState(ExitStack):
    """What the checks of one preview share, so that each can take account of those before it."""

    def __init__(self) -> None:
        super().__init__()
        self._shared: dict[str, Any] = {}
        self.disk: Disk | None = None
        """The files as the preview has them so far, once it has planned a file action."""
        self.around_files: list[Callable[[Disk], AbstractContextManager[object]]] = []
        """Entered around each plan of a file action, for a kind of effect that has its own copies of files."""

    def shared(self, name: str, make: Callable[[], AbstractContextManager[T]]) -> T:
        """Return the value of that name. It is made and entered at its first use, and left when the preview ends."""
        if name not in self._shared:
            self._shared[name] = self.enter_context(make())
        return self._shared[name]  # type: ignore[no-any-return]

    @contextmanager
    def planning_files(self, disk: "Disk") -> Iterator[None]:
        """Wrap the preview of a file action, so that it and the other kinds see each other's changes."""
        self.disk = disk
        with ExitStack() as stack:
            for around in self.around_files:
                stack.enter_context(around(disk))
            yield


@dataclass(frozen=True)
class Site:
    """The context of one effect: its key, its outcome, and the options of the revert."""

    recorder: "EffectRecorder"
    key: str
    """This effect's own 32 hex digits, to use as an idempotency key."""
    outcome: Outcome = "running"
    """With `unknown`, the change may or may not have been made."""
    force: bool = False
    redoing: bool = False
    moves: int = 0
    """How many earlier reverts and redos have reported back. It is the same when one is repeated after a crash."""
    preview: PreviewState | None = None
    """Set only in `check`."""
    is_out_of_order: bool = False
    """A newer step's compensation is owed, and may yet change the same thing."""

    @property
    def folder(self) -> Path:
        """A folder for what this effect has to remember between calls. It may not exist yet."""
        return self.recorder.effects_folder / self.key

    def keep(self) -> None:
        """Make what is in `folder` outlive this worker. Call it before an act that must not be repeated."""
        self.recorder.keep_notes(self.folder)
