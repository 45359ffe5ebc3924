"""The rules of a run: what each request and each report does to its state. Only `transitions` sets `RunState.state`.

To add a signal, such as `recovery.approve`:

1. Add its command to `Command` in `contract/names.py`. Every run then takes it as a signal and as an update.
2. If it has fields, add them to `Request` and list them in `_OWN_FIELDS`, in `contract/model/requests.py`.
3. Write its `check`, `begin` and, if it gives an order, `end` functions here. `interventions.py` has examples.
4. Add those to `_RULES` in `contract/run.py`.
5. If it changes the state, add a transition to `transitions.py`, and run `docs/state_diagram.py`.
6. If it can write to the workspace, add it to `_WRITING_COMMANDS` in `workflows/recovery.py`, or it gets no pre-check.
   If an agent may send it, add it to `_AN_AGENTS_COMMANDS` in `contract/model/requests.py`.
   If it sets the agent going, add it to `_SETS_AGENT_GOING` in `contract/model/state.py`.
7. To have it listed among a run's requests, `emit` an event in its `begin`, and add that to `_BY_EVENT_TYPE` or
   `_BY_KIND` in `contract/model/request_log.py`. Give it words in `_VERBS` in `control/output/requests.py`, and as
   `did.<command>` in the console's `page/messages/`. Outside `contract/`, a command is spelt with hyphens.
8. For the command line, add a command (`control/cli/commands/__init__.py`) on `control/operations/interventions.py`.
9. For the console, add it to `ApiAsked` in `control/console/schemas.py`, and its button in `page/run/offers.js` and
   `page/run/choices.js`.
10. Describe it in `docs/contract.md`.

A new order goes in `contract/model/orders.py` and in `revival.py`'s table, and each host has to carry it out.
People send a request through `Operator`, in `control/client/operator.py`.
"""
