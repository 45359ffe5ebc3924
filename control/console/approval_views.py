"""The steps that wait for approval in a run's view. Only an operator gets their arguments."""

import json

from takeback.contract.json_type import Json


def with_approvals(view: Json, is_operator: bool) -> Json:
    waiting = view["status"].get("approvals", [])
    plain = [{key: value for key, value in each.items() if key not in ("arguments", "cut")} for each in waiting]
    return {
        **view,
        "status": view["status"] if is_operator else {**view["status"], "approvals": plain},
        "approvals": [
            {**shown, "arguments": _as_text(each) if is_operator else None}
            for shown, each in zip(plain, waiting, strict=True)
        ],
    }


def _as_text(approval: Json) -> list[Json]:
    """Write the arguments out here, because a browser that reads JSON rounds large numbers."""
    cut = approval.get("cut", ())
    return [
        {
            "name": name,
            "text": value if name in cut else json.dumps(value, indent=2, ensure_ascii=False),
            "cut": name in cut,
        }
        for name, value in approval.get("arguments", {}).items()
    ]
