"""A dry run of a resume or a hand-back, in a run that is no workflow."""


def test_a_dry_run_says_what_would_happen_is_refused_like_the_request_and_changes_nothing(project):
    project.run("echo x >> file; exit 3", expect=3)
    assert project.refusal("resume", "--dry-run") == "failure_open"
    project.takeback("takeover")
    before = project.status()
    assert project.refusal("hand-back", "--dry-run") == "items_open"
    assert project.refusal("hand-back", "--all", "--dry-run", "--replay", "signals") == "nothing_to_do"
    assert "leave it as failed" in project.takeback("hand-back", "--all", "--raise", "--dry-run").stdout
    assert project.json("hand-back", "--all", "--dry-run")["dryRun"]
    after = project.status()
    assert (after["version"], after["state"], after["handled"]) == (before["version"], "taken-over", [])
