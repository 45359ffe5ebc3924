from typing import get_args

from support.in_process.pure_run import PureRun
from takeback.contract.model.orders import Order, SetCheckpoint
from takeback.contract.rules.revival import SavedRun


def test_every_order_is_saved_under_its_stored_name():
    state = PureRun().state
    saved = [SavedRun.of(state, kind.model_construct()).order_type for kind in get_args(Order)]
    stored = {"Hold", "Revert", "RevertSeveral", "Search", "Load", "Sift", "Rest", "Retry", "Resume", "Stop", "Mark"}
    assert len(set(saved)) == len(saved) and stored <= set(saved)


def test_a_saved_order_comes_back():
    saved = {"state": PureRun().state.wire(), "orderType": "Mark", "orderFields": {"label": "x", "request": "r:run:2"}}
    assert SavedRun.model_validate(saved).order == SetCheckpoint(label="x", request="r:run:2")
