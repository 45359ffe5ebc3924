"""The console's API, as a script would use it."""

import httpx

from support.harness.project import until


class Api:
    def __init__(self, link):
        self.address, _, token = link.partition("#token=")
        self.signed = {"Authorization": f"Bearer {token}"} if token else {}

    def send(self, path, body=None, /, headers=None, **query):
        method, headers = "GET" if body is None else "POST", {**self.signed, **(headers or {})}
        headers = {name: value for name, value in headers.items() if value is not None}
        with httpx.Client(trust_env=False, timeout=120, verify=False) as client:
            return client.request(method, self.address + path, params=query, json=body, headers=headers)

    def get(self, path, body=None, /, **query):
        response = self.send(f"api/{path}", body, **query)
        assert response.status_code == 200, response.text
        return response.json()

    def refusal(self, path, body=None, /, **options):
        response = self.send(f"api/{path}", body, **options)
        return response.status_code, response.json()["code"]

    def view_when(self, run, condition):
        view = self.get("run", run=run)
        while not condition(view):
            view = self.get("run", run=run, after=view["stamp"])
        return view

    def do(self, run, command, **fields):
        """The event that confirms it."""
        reply = self.get("run/requests", {"command": command, **fields}, run=run)
        return reply["eventId"] and until(lambda: self.get("run/outcome", run=run, event=reply["eventId"])["event"])
