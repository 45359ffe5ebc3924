"""What a close is said to end and to send, on a pure `Run`."""

from support.in_process.pure_run import PureRun
from takeback.contract.model.journal import EffectRef
from takeback.contract.model.reports import Began, Delivered, Ended
from takeback.contract.rules import archiving
from takeback.control.output.close import what_it_ends, what_it_sends


def hold_mail(driver, id, label):
    driver.report(Began(id=id, label=label, kind="mail", reversible=True))
    driver.report(Ended(id=id, outcome="ok", effect=EffectRef(ref=id, due="2027-01-01T00:00:00+00:00"), empty=False))


def test_it_names_what_can_still_be_undone_and_the_mail_that_is_still_held():
    driver = PureRun().launched()
    for how in {}, {"reversible": False}, {"empty": True}, {}, {}:
        driver.act(**how)
    for id, label in ("a6", "Mail: gone"), ("a7", "Mail: held"), ("a8", "Mail: undone"):
        hold_mail(driver, id, label)
    driver.exit()
    driver.report(Delivered(id="a6", summary="Sent"))
    assert [driver.ask("undo", action=id) for id in ("a8", "a5")] == ["ok", "ok"]
    facts = driver.status["onClose"]
    assert what_it_sends(facts) == ["It sends 1 held mail at once:", "  a7  Mail: held"]
    assert what_it_ends(facts, "r")[:3] == ["It ends the right to undo 2 actions:", "  a4  Step a4", "  a1  Step a1"]
    assert "right to redo" in what_it_ends(facts, "r")[3] and "takeback export --run r" in what_it_ends(facts, "r")[4]


def test_a_long_run_is_counted_whole():
    driver = PureRun().launched()
    for _ in range(archiving.TAIL + archiving.SMALLEST_SEGMENT):
        driver.act()
    while archive := archiving.next_archive(driver.state):
        archiving.drop(driver.state, archive, "ref")
    facts = driver.status["onClose"]
    assert (
        facts["olderInEffect"]
        and facts["undoableCount"] + facts["olderInEffect"] == archiving.TAIL + archiving.SMALLEST_SEGMENT
    )
    assert what_it_ends(facts, "r")[11] == f"  and {facts['undoableCount'] - 10} more"
