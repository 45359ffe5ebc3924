"""The words for an agent, and for what it waits for."""

from datetime import UTC, datetime

from takeback.contract.json_type import Json


def agent_in_words(status: Json) -> str:
    agent = status["agent"]
    details = ", ".join(filter(None, (agent.get("model"), agent.get("provider") and f"through {agent['provider']}")))
    return str(agent.get("name", "the command")) + (f" ({details})" if details else "")


def time_left(until: str) -> str:
    seconds = max(0, round((datetime.fromisoformat(until) - datetime.now(UTC)).total_seconds()))
    days = seconds // 86400
    hours = seconds // 3600 % 24
    minutes = seconds // 60 % 60
    return (f"{days} d " if days else "") + f"{hours}:{minutes:02}:{seconds % 60:02}"


def countdown(wait: Json | None) -> str:
    return f"Going on in {time_left(wait['until'])}" if wait and wait["until"] and wait["reason"] != "next" else ""


def wait_in_words(wait: Json) -> str:
    if wait["reason"] == "question":
        return f"The agent asks: {wait['message']}"
    if wait["until"] is None:
        return f"{wait['message']} The policy is to ask you."
    when = datetime.fromisoformat(wait["until"]).astimezone().strftime("%Y-%m-%d %H:%M:%S")
    return f"{wait['message']} {countdown(wait)}, at {when}." if countdown(wait) else str(wait["message"])


def taken_over_by(status: Json) -> str:
    """Return ` by NAME`, if the run is taken over and the name is known."""
    takeovers = [request for request in status.get("requests", ()) if request["command"] == "takeover"]
    name = takeovers[-1]["by"] if takeovers and status["state"] == "taken-over" else None
    return f" by {name}" if name else ""
