"""A checkpoint after a run begins a new run, and does not hide the one before."""

from support.checks.trees import write


def test_a_rollback_reaches_a_checkpoint_of_an_earlier_run(project):
    write(project, {"f": "mine\n"})
    project.run("rm f")
    first = project.status()["runId"]
    project.takeback("checkpoint", "later")
    assert "checkpoint" not in project.json("checkpoint", "again", "--no-wait")
    for command in (["diff"], ["log"], ["status"], ["rollback", "--yes"]):
        assert f"--run {first}" in project.takeback(*command).stderr
    result = project.json("rollback", "--to", "start", "--yes")
    assert (result["runId"], result["checkpoint"]["label"], (project / "f").read_text()) == (first, "start", "mine\n")

    # Several runs go newest first, and the preview of each allows for the one before it.
    write(project, {"f": "edited\n"})
    project.run("echo agent > f; touch g")
    assert not any(each["stuck"] for each in project.json("rollback", "--to", "later", "--dry-run")["actions"])
    result = project.json("rollback", "--to", "later", "--yes")
    assert {each["path"]: each["change"] for each in result["paths"]} == {"f": "restored", "g": "deleted"}
    assert (project / "f").read_text() == "mine\n" and not (project / "g").exists()
    assert project.refusal("rollback", "--to", "nowhere", "--yes") == "unknown_checkpoint"
    listed = project.takeback("ls", "--query", f"WorkflowId = '{first}'").stdout
    assert "rolled back" in listed and "/project" in listed and "restored" not in listed

    # A rollback of the newest run says what lies behind the checkpoint before it.
    project.run("rm f")
    hidden = project.status()["runId"]
    project.takeback("checkpoint", "last")
    project.run("touch g")
    assert f"--run {hidden}" in project.takeback("rollback", "--to", "start", "--yes").stderr
