"""The well-known outward commands, and the programs that only run another."""

_PUBLISHES = "publishes a package"
_CHANGES_REGISTRY = "changes what a registry offers"
_PUSHES_IMAGE = "uploads an image to a registry"
_CHANGES_FORGE = "changes what others see on the forge"
_CHANGES_INFRASTRUCTURE = "changes live infrastructure"
_CHANGES_CLUSTER = "changes a cluster"
_DEPLOYS = "deploys to a live service"

UNSEEN = "\0"
"""Stands for a command's input where that comes from a file or another program."""


def by_program(*rows: tuple[str, str, str]) -> dict[str, dict[str, str]]:
    table: dict[str, dict[str, str]] = {}
    for programs, subcommands, what in rows:
        for program in programs.split():
            table.setdefault(program, {}).update(dict.fromkeys(subcommands.split(", "), what))
    return table


OUTWARD = by_program(
    # Programs, their subcommands, and what those do. A word with a dash, or after a *, may stand anywhere further on.
    ("git", "push, lfs push, subtree push, svn dcommit", "sends commits to another repository"),
    ("git", "send-email", "sends mail"),
    ("hg", "push", "sends commits to another repository"),
    ("jj", "git push", "sends commits to another repository"),
    ("npm pnpm bun deno jsr lerna changeset vsce", "publish", _PUBLISHES),
    ("npm pnpm", "unpublish, deprecate, dist-tag add, dist-tag rm", _CHANGES_REGISTRY),
    ("yarn", "publish, npm publish, workspace * publish, workspaces * publish", _PUBLISHES),
    ("twine", "upload", _PUBLISHES),
    ("uv poetry hatch flit pdm maturin cargo", "publish", _PUBLISHES),
    ("cargo gem", "yank", _CHANGES_REGISTRY),
    ("gem nuget", "push", _PUBLISHES),
    ("dotnet", "nuget push", _PUBLISHES),
    ("dart flutter", "pub publish", _PUBLISHES),
    ("mvn mvnw", "* deploy", _PUBLISHES),
    ("gradle gradlew", "* publish", _PUBLISHES),
    ("docker podman", "push, image push, manifest push, compose push, build --push, buildx --push", _PUSHES_IMAGE),
    ("gh", "release create, release upload, release edit, release delete", _CHANGES_FORGE),
    ("gh", "pr create, pr merge, pr close, pr comment, pr review, pr edit", _CHANGES_FORGE),
    ("gh", "issue create, issue comment, issue close, issue delete, gist create", _CHANGES_FORGE),
    ("gh", "repo create, repo delete, workflow run", _CHANGES_FORGE),
    ("glab", "mr create, mr merge, release create, issue create", _CHANGES_FORGE),
    ("terraform tofu terragrunt", "apply, destroy", _CHANGES_INFRASTRUCTURE),
    ("pulumi", "up, destroy", _CHANGES_INFRASTRUCTURE),
    ("cdk", "deploy, destroy", _CHANGES_INFRASTRUCTURE),
    ("kubectl oc", "apply, create, delete, patch, replace, scale, set, drain", _CHANGES_CLUSTER),
    ("kubectl oc", "rollout restart, rollout undo", _CHANGES_CLUSTER),
    ("helm", "install, upgrade, uninstall, rollback", _CHANGES_CLUSTER),
    ("helm", "push", _PUBLISHES),
    ("fly flyctl netlify vercel wrangler firebase serverless sam", "deploy", _DEPLOYS),
    ("vercel", "--prod", _DEPLOYS),
    ("gcloud", "app deploy, run deploy, functions deploy", _DEPLOYS),
)

SHORT_DRY_RUN = ("git", "cargo")
"""Their -n means --dry-run."""

VALUED = {"git": "-C -c --git-dir --work-tree --namespace --config-env"}
"""The options before a subcommand that take a value. For other programs, any may."""

SHELLS = ("sh", "bash", "zsh", "dash", "ksh", "ash", "fish")

_UV = "--with --from --python -p --project --directory --package --group --extra --env-file --index"
WRAPPERS = {
    # Each with those of its options that take a value.
    "env": "-u -C --unset --chdir",
    "sudo": "-u -g -h -p -C -D -R -T -U --user --group --chdir --prompt",
    "doas": "-u -C",
    "command": "",
    "exec": "-a",
    "nohup": "",
    "setsid": "",
    "time": "-f -o --format --output",
    "timeout": "-k -s --kill-after --signal",
    "nice": "-n --adjustment",
    "stdbuf": "-i -o -e",
    "xargs": "-a -d -E -I -L -n -P -s",
    "npx": "-p --package",
    "bunx": "-p --package",
    "corepack": "",
    "uvx": _UV,
    "uv run": _UV,
    "uv tool run": _UV,
    "pipx run": "--spec --python",
    "poetry run": "",
    "bundle exec": "",
    "npm exec": "-w --workspace --package",
    "pnpm exec": "",
    "pnpm dlx": "--package",
    "yarn dlx": "-p --package",
    "python": "-W -X -c",
    "pipenv run": "",
    "pdm run": "",
    "hatch run": "",
    "php": "-d -c -r",
    "node": "-r -e -p --require --import --eval",
    "ruby": "-e -I -r",
    "spring": "",
    "cross-env": "",
    "dotenv run": "",
    "dotenv": "-e -c -f -v",
    "dotenvx run": "-f -e --env-file",
    "env-cmd": "-f -e",
    "doppler run": "-p -c --project --config",
    "op run": "--env-file",
    "railway run": "-s -e --service --environment",
}

LOADERS = ("python", "php", "node", "ruby", "corepack", "bundle exec", "spring")
"""The wrappers that may run their program without starting it as a process."""

RUNS_PROGRAMS = ("yarn", "pnpm", "bun", "cargo", "sail", "symfony")
"""A subcommand that is not their own is a program, as in `pnpm prisma`."""
PROJECT_OPTIONS = "-C -F --filter --dir --cwd"

CONTAINER_PROGRAMS = ("docker", "podman", "docker-compose", "podman-compose")
CONTAINER_OPTIONS = (
    "-e -u -w -v -p -f -H -l -m -c --env --env-file --user --workdir --volume --publish --file --project-name "
    "--profile --project-directory --name --network --net --entrypoint --index --platform --mount --label --context"
)
"""Those that take a value, before the command that `exec` or `run` starts in a container."""
