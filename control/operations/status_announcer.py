"""Telling the user what a run does between its launches."""

from takeback.contract.event_ids import flag_naming
from takeback.contract.json_type import Json
from takeback.contract.text import some
from takeback.control.operations.seen_events import SeenEvents
from takeback.control.operations.session import Session
from takeback.control.output.screen import Segment
from takeback.control.output.waits import agent_in_words, taken_over_by, wait_in_words


class StatusAnnouncer:
    """Announces each wait, takeover and new launch once."""

    def __init__(self, session: Session, run_id: str, permissions: str | None = None) -> None:
        self._screen = session.screen
        self._flag = session.flag_for(run_id)
        self._seen = SeenEvents(session.home)
        self._permissions = permissions
        self._announced: object = None

    def announce(self, status: Json) -> None:
        wait = status.get("wait")
        agent = status["agent"]
        approvals = [each["id"] for each in status.get("approvals", ())]
        current = (wait, agent["launch"], agent["status"], approvals)
        if current == self._announced:
            return
        self._announced = current
        if approvals:
            self._say(f"It waits for the approval of {some(approvals)}. See ", (f"takeback status{self._flag}", "bold"))
        elif agent["status"] == "held":
            self._say("The run is taken over", taken_over_by(status), ". It goes on at the hand-back.")
        elif wait and wait["reason"] != "next":
            self._say((wait_in_words(wait), "yellow"))
            if wait["until"] is None:
                flags = self._flag + flag_naming("message", status)
                command = f"message{flags} 'YOUR ANSWER'" if wait["reason"] == "question" else f"resume{flags}"
                self._seen.note(status)
                self._say("It waits for ", (f"takeback {command}", "bold"))
        elif agent["status"] == "running" and agent["launch"] > 1:
            self._say(f"Started {agent_in_words(status)} (launch {agent['launch']}).")
            if agent.get("permissions") not in (None, self._permissions):
                self._permissions = agent["permissions"]
                self._say(f"Permissions: {self._permissions}")

    def _say(self, *segments: Segment) -> None:
        self._screen.note(("takeback: ", "bold"), *segments)
