"""Git repositories for tests, and a judge of "the same repository"."""

import re
import subprocess

from support.checks.trees import tree

REPOSITORY = """
git init -q -b main .
git config maintenance.auto false  # Newer gits run it in the background, after a commit has returned.
echo one > a.txt; echo two > b.txt; echo '*.log' > .gitignore
git add .; git commit -qm first
git branch other; git branch topic/deep; git tag -a v1 -m v1
echo more >> b.txt; git commit -qam second
"""
UNSAVED_WORK = "echo staged > staged.txt; git add staged.txt; echo unsaved >> a.txt; echo x > new.txt; echo y > x.log"
COMMIT = "echo agent > agent.txt; git add agent.txt; git commit -qm agent"


def repository_tree(project, root=None):
    """The tree without git's objects and reflogs, which stay by design. Each repository must pass `git fsck`."""
    root = root or project.path
    found = tree(root)
    git_dirs = [name.removesuffix("objects") for name in found if name.rpartition("/")[2] == "objects"]
    for git_dir in git_dirs:
        options = _no_needless_checks(found, git_dir)
        command = ["git", *options, "--git-dir", str(root / git_dir), "fsck", "--full", "--no-dangling"]
        done = subprocess.run(command, env=project.env, capture_output=True, text=True)
        assert done.returncode == 0 and "error" not in done.stderr, done.stdout + done.stderr
    objects = tuple(f"{git_dir}objects/" for git_dir in git_dirs)
    return {name: entry for name, entry in found.items() if not name.startswith(objects) and not _is_reflog(name)}


def _no_needless_checks(found, git_dir):
    """`git fsck` starts a process for the commit graph and one for the multi-pack index, even if there is neither."""
    optional = (
        f"{git_dir}objects/info/commit-graph",
        f"{git_dir}objects/info/alternates",
        f"{git_dir}objects/pack/multi",
    )
    is_linked = found[f"{git_dir}objects"][0].startswith("l")
    if is_linked or any(name.startswith(optional) for name in found):
        return []
    return ["-c", "core.commitGraph=false", "-c", "core.multiPackIndex=false"]


def _is_reflog(name):
    return bool(re.search(r"git/(.*/)?logs($|/)", name)) and not name.endswith("logs/refs/stash")


def refs(project):
    return dict(line.split()[::-1] for line in project.sh("git show-ref").splitlines())
