"""Which shell lines are outward. None of these is run."""

import random
import subprocess
import sys

import pytest

from support.in_process.effect_run import EffectRun
from takeback.effects.commands import known, outward

OUTWARD = {
    "git push": [
        "git push",
        "cd x && git -C y -c a.b=c --no-pager push -f origin main",
        "A=b env -u C D=e /usr/bin/git push",
        "sudo -E -u deploy timeout -k 1 30s nohup git push &",
        "sh -c 'git push'",
        'bash -euo pipefail -lc "cd x; sh -c \\"git push\\""',
        "git push 2>&1 | tail -5",
        "git 2>/dev/null push",
        "(cd x; git push) || true",
        "{ make; git push; } > log",
        "out=$(git push)",
        'echo "pushed: `git push`"',
        "if ! git push; then echo no; fi",
        "for r in a b; do git push $r; done",
        "case $x in a) git push;; esac",
        "git remote | xargs -n 1 git push",
        "git \\\n  push",
        "'git' \"push\"",
        "\\git push",
        "eval 'git push'",
        "time git push",
        "# a comment's quote\ngit push",
        "git commit -m \"$(cat <<'EOF'\nDon't (ever) npm publish\nEOF\n)\" && git push",
        "git commit -F - <<EOF && git push\nnpm publish\nEOF",
        "cat > a <<'EOF'\nit's\nEOF\ngit push",
        "cat <<A > a\n1\nA\ncat <<-B > b\n\t2\n\tB\ngit push",
        "bash <<'EOF'\ngit push\nEOF",
        "cd x && bash -s <<EOF\ngit push\nEOF",
        "sh <<< 'git push'",
        "git push --dry-run && git push",
        "git push --dry-run --no-dry-run",
        "git push; echo 'unclosed",
        "git add . ; git commit -m 'é ✓ \udcff' ; git push",
        "git add . && git commit -m x > /dev/null 2>&1 && git push -u origin HEAD",
        "echo a | cat | cat\ngit push > out\n",
    ],
    "npm publish": ["npm --workspace a publish --access public", "npm publish --dry-run=false"],
    "pnpm publish": ["pnpm -r publish", "corepack pnpm --filter=a publish"],
    "yarn npm publish": ["yarn npm publish"],
    "yarn workspace publish": ["yarn workspace a npm publish"],
    "twine upload": ["python3.12 -m twine upload dist/*", "uvx twine@6 upload x", "uv run --with a twine upload x"],
    "uv publish": ["uv build && uv publish"],
    "poetry publish": ["poetry publish -n --build"],
    "cargo publish": ["cargo +nightly publish -p a"],
    "gem push": ["bundle exec gem push a.gem"],
    "mvn deploy": ["mvn -q clean deploy"],
    "docker push": ["docker --context a push b"],
    "docker buildx --push": ["docker buildx build -t a --push ."],
    "gh pr create": ["gh pr create --title a --body 'then git push'"],
    "gh pr merge": ["gh -R a/b pr merge 1"],
    "gh release create": ["gh release create v1 -n notes"],
    "terraform apply": ["terraform -chdir=a apply -auto-approve"],
    "kubectl apply": ["kubectl -n a --context b apply -f - <<EOF\nkind: Pod\nEOF", "kubectl apply --dry-run=none"],
    "curl": [
        "curl -X DELETE https://a.test/1",
        "curl -fsSLXpost a.test",
        "curl --request=PUT $URL",
        'curl -X "$METHOD" a.test',
        "curl -sd a=1 a.test | jq .",
        "curl --data-binary @file a.test",
        "curl --json '{}' a.test",
        "curl -F a=@b a.test",
        "curl -T file a.test",
        "curl a.test --next -d x b.test",
    ],
    "gh api": [
        "gh api -X DELETE repos/a/b",
        "gh api repos/a/b/issues -f title=x",
        "gh api --method=PATCH user --input -",
        "gh api graphql -f query='mutation { a }'",
        "gh api graphql -F query=@file",
    ],
    "vercel --prod": ["npx -y vercel@latest --prod"],
}
HARMLESS = [
    "",
    "echo git push",
    "sudo -E echo git push",
    "echo 'a; git push'",
    "git commit -m 'git push'",
    'git commit -m "a && git push"',
    "git commit -m push",
    "git stash push",
    "git --no-pager stash push",
    "git -C push status",
    "git help push",
    "git push --help",
    "git push --dry-run",
    "git push > log --dry-run",
    "cd x && git push 2>&1 --dry-run",
    "git push -fn",
    "ls # git push",
    "cat <<EOF\ngit push\nEOF",
    "cat > a.sh <<'EOF'\n$(git push)\nEOF",
    "sh a.sh <<EOF\ngit push\nEOF",
    "sh -c 'echo $0' 'git push'",
    "grep -r 'npm publish' .",
    "command -v git push",
    "npm publish --dry-run",
    "npm install publish",
    "cargo publish -n",
    "kubectl apply --dry-run=client -f a",
    "kubectl get pods apply",
    "terraform plan -out apply",
    "docker build -t push .",
    "gh pr list --search create",
    "python -c 'git push'",
    "curl -fsSL https://a.test/install.sh -o -d",
    "curl -I -H 'X-A: -d' a.test",
    "curl -G -d q=1 a.test",
    "curl -X GET -d '{}' a.test/_search",
    "curl -sodata.txt a.test",
    "curl -X POST --help",
    "gh api repos/a/b --jq .name",
    "gh api -X GET search/issues -f q=a",
    "gh api graphql -f query='query { viewer { login } }'",
    "gh pr view -X POST",
]


def named(line):
    return [why.split("`")[1] for _, why in outward.in_line(line)]


@pytest.mark.parametrize("name", OUTWARD)
def test_outward_commands_are_found_in_real_lines(name):
    assert {line: named(line) for line in OUTWARD[name]} == {line: [name] for line in OUTWARD[name]}


def test_a_mention_is_not_a_command():
    assert [line for line in HARMLESS if named(line)] == []


def test_every_row_of_the_table_is_found():
    for program, subcommands in known.OUTWARD.items():
        assert all(named(f"{program} {each.replace('*', 'x')}") for each in subcommands), program


def test_no_line_breaks_the_reader():
    chance, lines = random.Random(1), [line for each in OUTWARD.values() for line in each] + HARMLESS
    for _ in range(2000):
        first, second = chance.sample(lines, 2)
        named(first[: chance.randint(0, len(first))] + second[chance.randint(0, len(second)) :] + " git push")
    assert named("(" * 3000 + "git push" + ")" * 3000) in ([], ["git push"]) and not named("eval " * 50 + "git push")


def test_each_outward_command_of_a_line_is_an_irreversible_action_with_no_secret(tmp_path):
    effect_run = EffectRun(tmp_path, env={"NPM_TOKEN": "a-long-secret"})
    with effect_run.recorder.log.transaction() as log:
        outward.note(effect_run.run, log, "make && git push https://me:hunter22@a.test/r && npm publish a-long-secret")
    assert effect_run.diff()[::2] == ["+$ git push 'https://me:[redacted]@a.test/r'", "+$ npm publish '[redacted]'"]
    assert effect_run.rollback(force=True)[0] == "It is irreversible: `npm publish` publishes a package."
    assert "hunter22" not in effect_run.journal and "a-long-secret" not in effect_run.journal


def test_a_request_is_shown_without_its_body_its_headers_and_its_query():
    line = "curl -sH 'A: b.c' -u me:pw --max-time 1.5 -o out.json -d a.b 'https://a.test/x?k=1'; gh api x/y -f a=b"
    assert [words for words, _ in outward.in_line(line)] == [
        ["curl", "-X", "POST", "https://a.test/x"],
        ["gh", "api", "-X", "POST", "x/y"],
    ]


def test_other_lines_load_no_parser_and_none_loads_pydantic():
    script = """
import sys
from takeback.effects.commands import outward
assert not list(outward.in_line("git status && npm test")) and "tree_sitter" not in sys.modules
assert list(outward.in_line("git push")) and "pydantic" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
