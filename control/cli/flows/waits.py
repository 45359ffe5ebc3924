"""An agent and its waits, in words."""

from datetime import UTC, datetime

from takeback.contract.event_ids import flag_naming
from takeback.contract.json_type import Json
from takeback.control.cli.flows.seen_events import Shown
from takeback.control.cli.output.screen import Piece
from takeback.control.cli.session import Session


def agent_in_words(status: Json) -> str:
    agent = status["agent"]
    details = ", ".join(filter(None, (agent.get("model"), agent.get("provider") and f"through {agent['provider']}")))
    return str(agent.get("name", "the command")) + (f" ({details})" if details else "")


def time_left(until: str) -> str:
    seconds = max(0, round((datetime.fromisoformat(until) - datetime.now(UTC)).total_seconds()))
    days, hours, minutes = seconds // 86400, seconds // 3600 % 24, seconds // 60 % 60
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
    """` by NAME`, if the run is taken over and the name is known."""
    takeovers = [request for request in status.get("requests", ()) if request["command"] == "takeover"]
    name = takeovers[-1]["by"] if takeovers and status["state"] == "taken-over" else None
    return f" by {name}" if name else ""


class Narrator:
    """Says once each thing that a run decides between its launches."""

    def __init__(self, session: Session, run_id: str, permissions: str | None = None) -> None:
        self._screen = session.screen
        self._flag = session.flag_for(run_id)
        self._shown = Shown(session.home)
        self._permissions = permissions
        self._told: object = None

    def tell(self, status: Json) -> None:
        wait, agent = status.get("wait"), status["agent"]
        news = (wait, agent["launch"], agent["status"])
        if news == self._told:
            return
        self._told = news
        if agent["status"] == "held":
            self._say("The run is taken over", taken_over_by(status), ". It goes on at the hand-back.")
        elif wait and wait["reason"] != "next":
            self._say((wait_in_words(wait), "yellow"))
            if wait["until"] is None:
                flags = self._flag + flag_naming("message", status)
                command = f"message{flags} 'YOUR ANSWER'" if wait["reason"] == "question" else f"resume{flags}"
                self._shown.note(status)
                self._say("It waits for ", (f"takeback {command}", "bold"))
        elif agent["status"] == "running" and agent["launch"] > 1:
            self._say(f"Started {agent_in_words(status)} (launch {agent['launch']}).")
            if agent.get("permissions") not in (None, self._permissions):
                self._permissions = agent["permissions"]
                self._say(f"Permissions: {self._permissions}")

    def _say(self, *pieces: Piece) -> None:
        self._screen.note(("takeback: ", "bold"), *pieces)
