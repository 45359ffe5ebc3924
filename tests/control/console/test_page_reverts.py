"""Choosing, previewing and forcing reverts on the page, and what it then says. Both widths watch one run."""

import re

from playwright.sync_api import expect

from support.harness import console_page, console_runs
from support.harness.console_runs import start_agent
from takeback.contract.plugin.back_off import BackOff
from takeback.workflows.hosts import owed

open_console, api, trips = console_page.open_console, console_runs.api, console_runs.trips
COMMAND_LINE = re.compile(r"\ba\d+\b|\s--[a-z]+|`takeback")
LONG = f"{'deep/' * 14}file"


def entry(screen, words):
    return screen.page.locator(".entry").filter(has=screen.page.locator(".entry-words", has_text=words))


def opened(screen, label):
    entry(screen, label).locator(".entry-row").click()
    return entry(screen, label)


def test_files_are_undone_by_path_and_by_force_and_a_redo_that_fails_is_on_the_card(project, open_console):
    project.sh("echo mine > plan; echo mine > notes")
    script = f"""step 'Edit three' 'echo one > plan; echo one > notes; mkdir -p {LONG[:-5]}; echo one > {LONG}'
    step 'Edit again' 'echo two > notes'; step 'Call home' true"""
    desktop, phone = screens = open_console(run := start_agent(project, script))
    for screen in screens:
        expect(screen.title).to_have_text("Finished")
        expect(entry(screen, "Edit three")).to_contain_text(f"…{LONG[-59:]}")
        opened(screen, "Edit three").get_by_role("button", name="Undo this action").click()
        expect(screen.sheet.get_by_role("alert")).to_contain_text("“Edit again” changed the same things later")
        assert not COMMAND_LINE.search(screen.panel.inner_text())
        screen.press("Go back", "Undo by path")
        screen.sheet.get_by_role("textbox").fill("nots")
        screen.press("Show what would change")
        expect(screen.sheet.get_by_role("alert")).to_contain_text("no recorded change matches")
        screen.press("Go back", "Undo by path")
        screen.sheet.get_by_role("textbox").fill("plan\n./nope")
        screen.press("Show what would change")
        expect(screen.sheet.get_by_role("alert")).to_contain_text(re.compile(r"matches \W*nope\W*, so nothing"))
        screen.press("Go back")
        expect(screen.button("Undo by path")).to_be_focused()

    desktop.press("Undo by path")
    desktop.sheet.get_by_role("textbox").fill("notes\n")
    desktop.press("Show what would change", "Undo now")
    expect(desktop.announced).to_have_text("Undone.")
    assert [(project / name).read_text() for name in ("notes", "plan", LONG)] == ["mine\n", "one\n", "one\n"]
    phone.tab("Changes")
    phone.press(f"Undo {LONG}", "Undo now")
    phone.text("What the undo did").click()
    expect(phone.panel.locator(".result li li")).to_have_text([f"Deleted {LONG}"])
    assert not (project / LONG).exists() and (project / "plan").read_text() == "one\n"
    phone.audit("by-path")

    (project / "plan").write_text("a person's later work\n")
    for screen in screens:
        screen.choice("rollback").click()
        screen.press("See what force would replace")
        expect(screen.sheet.locator(".preview-overrides")).to_contain_text("plan: it has been changed since")
        expect(screen.sheet.locator("li li:has(.will-forced) code")).to_have_text(["plan"])
        screen.press("Roll back by force")
        expect(screen.sheet.get_by_role("alert")).to_have_text("Give a reason first.")
    phone.audit("forced")
    assert (project / "plan").read_text() == "a person's later work\n"
    desktop.press("Go back")
    phone.page.get_by_label("Your reason").fill("That edit was a slip")
    phone.press("Roll back by force")
    expect(phone.announced).to_have_text("Rolled back to “Start”.")
    assert (project / "plan").read_text() == "mine\n"
    expect(desktop.panel).to_contain_text("(forced)")
    expect(desktop.panel).to_contain_text("Reason: That edit was a slip")
    expect(entry(desktop, "Call home")).to_contain_text("No changes in the workspace Done")

    (project / "plan").write_text("newer still\n")
    desktop.choice("redo").click()
    desktop.press("Redo now")
    for screen in screens:
        expect(screen.card.get_by_role("heading", level=2)).to_have_text("1 action could not be redone")
        expect(screen.card.locator(".stuck")).to_contain_text("Edit three plan: it has been changed since")
        expect(screen.panel).not_to_contain_text("Nothing is needed")
    desktop.audit("not-redone")
    desktop.visit(search=f"{run} incomplete")
    expect(desktop.page.locator(".run-row .pill")).to_have_text(["Redo incomplete"])
    phone.choice("redo").click()
    phone.press("See what force would replace")
    phone.page.get_by_label("Your reason").fill("The older one was right")
    phone.press("Redo by force")
    expect(phone.announced).to_have_text("Redone.")
    assert (project / "plan").read_text() == "a person's later work\n"
    expect(phone.card).to_have_count(0)
    desktop.visit(search=run)
    expect(desktop.page.locator(".run-row .pill")).to_have_text(["Finished"])


def test_each_valid_undo_and_rollback_is_offered_and_no_other(trips, api, open_console):
    plan = ["book a", "checkpoint first", "book b", "checkpoint second", "book c", "checkpoint third", "book d"]
    run = trips.start(*plan, "mail hello")
    api.view_when(run, lambda view: view["status"]["workflowEnded"] and view["status"]["can"])
    desktop, phone = screens = open_console(run)

    def offers_rollbacks_to(*names):
        for screen in screens:
            offering = screen.page.locator(".marker").filter(has=screen.button("Roll back to here"))
            expect(offering).to_contain_text([f"“{name}”" for name in names])
            expect(offering).to_have_count(len(names))

    for screen in screens:  # The newest step is irreversible.
        expect(opened(screen, "Book d").get_by_role("button", name="Undo this action")).to_be_enabled()
        expect(opened(screen, "Mail hello")).to_contain_text("Cannot be taken back")
        expect(screen.button("Undo this action")).to_have_count(1)
    offers_rollbacks_to("second", "first", "Start")
    entry(phone, "“first”").get_by_role("button").click()
    phone.press("Roll back now")
    expect(phone.announced).to_contain_text("1 action stays in effect")
    assert trips.world.booked == ["a"]
    offers_rollbacks_to("Start")
    assert api.get("run", run=run)["status"]["runsAgain"]["count"] == 0  # The workflow has ended.
    api.do(run, "takeover")
    offers_rollbacks_to()
    desktop.card.get_by_role("checkbox").check()
    desktop.press("Hand back")
    offers_rollbacks_to("Start")
    for screen in screens:
        expect(screen.button("Undo this action")).to_have_count(0)
        screen.choice("close").click()
        expect(screen.sheet.locator(".preview-ends")).to_contain_text("Book a")


def test_a_preview_names_refs_and_what_returns_in_part_and_offers_force_for_a_rebuilt_output(project, open_console):
    project.sh("git init -q -b main; git commit -q --allow-empty -m First; echo one | tee a b")
    project.sh(r"printf 'out: a\n\tcp a out\n' > Makefile; cp a out")
    project.run("git commit -q --allow-empty -m 'Fix the <b>parser'; git tag v1; echo two | tee a b out")
    project.sh("echo rebuilt > out; echo mine > b")
    _, phone = screens = open_console(project.status()["runId"])
    for screen in screens:
        screen.choice("rollback").click()
        expect(screen.sheet).to_contain_text(re.compile("refs/heads/main: .*Loses 1 commit: “Fix the <b>parser”"))
        expect(screen.sheet).to_contain_text(re.compile(r"Delete refs/tags/v1: [0-9a-f]{8}(?! →)"))
        halves = ["1 action will be taken back in part", "1 action will stay in effect in part"]
        expect(screen.sheet.locator("h4")).to_have_text(halves)
        screen.press("Go back")
    project.sh("echo two > b")
    phone.choice("rollback").click()
    expect(phone.sheet.locator("h4")).to_have_text(["1 action will be taken back"])
    phone.press("See what force would replace")
    expect(phone.sheet.locator("li li:has(.will-forced) code")).to_have_text(["out"])
    phone.press("Go back")
    phone.choice("rollback").click()
    phone.press("Roll back now")
    phone.text("What the rollback did").click()
    expect(phone.panel.locator(".result")).to_contain_text("Fix the <b>parser")
    assert project.sh("git log --format=%s") == "First"


def test_the_page_shows_what_is_owed_and_that_the_workflow_waits_for_it(trips, api, open_console, monkeypatch):
    monkeypatch.setattr(owed, "OWED_AFTER", 0.1)
    monkeypatch.setattr(BackOff, "pause_after", lambda *_: 3600)
    trips.world.fail("release a", 1)
    run = trips.start("book a", "wait end")
    api.view_when(run, lambda view: [action["outcome"] for action in view["status"]["actions"]] == ["ok"])
    api.do(run, "rollback")
    api.do(run, "resume")
    for screen in (screens := open_console(run)):
        expect(screen.card.locator(".stuck .pill")).to_have_text("Owed")
        expect(screen.card).to_contain_text("The workflow goes on once nothing is owed.")
        expect(screen.page.locator(".action-owed .pill")).to_have_text("Owed")
    api.do(run, "rollback")
    expect(screens[0].page.locator(".action-reverted")).to_have_count(1)


def test_a_step_that_may_still_land_is_forced_from_the_page_and_going_on_names_what_runs_again(
    trips, api, open_console
):
    trips.block("book b")
    trips.world.fail("release a")
    run = trips.failed("book a", "hasty book b")
    api.do(run, "rollback")
    undo = [api.get("run/preview", {"command": "undo", "action": id}, run=run) for id in ("a1", "a2")]
    assert [preview["canForce"] for preview in undo] == [False, True]
    trips.world.fail("release a", times=0)
    _, phone = screens = open_console(run)
    for screen in screens:
        expect(screen.card.locator(".stuck")).to_contain_text("repeat this by force")
        assert not COMMAND_LINE.search(screen.panel.inner_text())
    phone.choice("rollback").click()
    phone.press("See what force would replace")
    expect(phone.sheet.locator(".preview-overrides .preview-label")).to_have_text(["Book b"])
    phone.page.get_by_label("Your reason").fill("The hotel has no booking")
    phone.press("Roll back by force")
    for screen in screens:
        expect(screen.page.locator(".action-reverted")).to_have_count(2)
    phone.choice("retry").click()
    expect(phone.sheet.locator(".preview-again")).to_have_text(re.compile("1 step .* will run again.?Book a"))
    phone.press("Go back")
    api.do(run, "takeover")
    api.do(run, "handle", id="failure")
    phone.press("Hand back")
    expect(phone.sheet.locator(".preview-again .preview-label")).to_have_text(["Book a"])


def test_a_folder_gets_a_checkpoint_and_is_rolled_back_again_after_edits_that_the_run_has_not_seen(
    project, open_console
):
    desktop, phone = screens = open_console(project.json("checkpoint")["runId"])
    (project / "kept").touch()
    desktop.press("Set a checkpoint")
    desktop.page.get_by_label("Its name").fill("tidy")
    desktop.press("Set it now")
    expect(phone.choice("rollback")).to_contain_text("Everything since “tidy”")
    for screen in screens:
        (project / "slip").touch()
        screen.choice("rollback").click()
        screen.press("Roll back now")
        expect(screen.announced).to_have_text("Rolled back to “tidy”.")
        assert [path.name for path in project.path.iterdir()] == ["kept"]
        expect(phone.title).to_have_text("Rolled back")
