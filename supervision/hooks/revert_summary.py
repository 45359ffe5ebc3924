"""Tell an agent of the reverts since its last prompt."""

from typing import Any

_MOST_NAMED = 20


def in_words(records: list[dict[str, Any]]) -> str:
    undone: dict[tuple[str, str], str] = {}
    redone: dict[tuple[str, str], str] = {}
    stuck: dict[str, str] = {}
    for record in records:
        stuck.pop(record["id"], None)
        if record["problem"] and not record["redo"]:
            stuck[record["id"]] = f"{record['label']}: {record['problem']}"
        if record["taken"] is not None:
            key = (record["label"], record["taken"])
            (undone if record["redo"] else redone).pop(key, None)
            (redone if record["redo"] else undone)[key] = f"{record['label']} ({record['taken']})"
    # One call can be in both lists, as a push is, which also moves a local ref.
    what = "Of these, only the changes in brackets" if stuck else "These changes"
    parts = [
        _listed("These could not be undone, and stay in effect:", stuck),
        _listed(f"{what} have been undone. Do not make them again unless you are asked to:", undone),
        _listed("These changes had been undone, and have been brought back:", redone),
    ]
    told = "\n".join(filter(None, parts))
    return told and f"[From takeback, which records this conversation's changes] Since the last prompt:\n{told}"


def _listed(title: str, items: dict[Any, str]) -> str:
    lines = [*items.values()][:_MOST_NAMED]
    if len(items) > _MOST_NAMED:
        lines.append(f"and {len(items) - _MOST_NAMED:,} more, which `takeback log` lists")
    return "\n- ".join([title, *lines]) if lines else ""
