"""Makes the README's picture of the console, from a real run in a temporary home."""

import base64
import json
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.harness.project import Project, environment_for
from support.system import browser
from takeback.worker.embedded import download

PICTURE = Path(__file__).with_name("images") / "console.png"
TASK = "Move checkout to the new payments API"

FILES = {
    "shop/checkout.py": """\
from shop import gateway


def pay(order):
    charge = gateway.charge(order.card, order.total)
    order.mark_paid(charge.id)
""",
    "shop/gateway.py": "def charge(card, amount): ...\n",
    "tests/test_checkout.py": "def test_pay(order): ...\n",
    ".env": "PAYMENTS_URL=https://payments.example\n",
}

AGENT = r"""
step() {
  echo "{\"id\": \"$1\", \"label\": \"$2\"}" | "$TAKEBACK_HOOK" before || exit 1
  echo "> $2"
  sh -c "$3"
  echo "{\"id\": \"$1\"}" | "$TAKEBACK_HOOK" after
}
echo "I will add a client for the new API, and then move checkout over to it."
step 1 "Write shop/payments.py" "printf 'def create(order, key): ...\n' > shop/payments.py"
step 2 "Run: rm shop/gateway.py .env" "rm shop/gateway.py .env"
step 3 "Edit shop/checkout.py" "sed -i 's/import gateway/import payments/; s/gateway.charge.*/payments.create(order, key=order.id)/' shop/checkout.py"
echo "KeyError: 'PAYMENTS_URL'" >&2
exit 1
"""  # noqa: E501

FRAME = """
<body style="margin: 0; width: 1640px; height: 900px; background: #e6e9f2">
<style>img { position: absolute; box-shadow: 0 0 0 1px #c9ced8, 0 8px 24px #14204020 }</style>
<img src="data:image/png;base64,DESKTOP" style="left: 32px; top: 32px; width: 1160px; border-radius: 12px">
<img src="data:image/png;base64,PHONE" style="left: 1225px; top: 40px; width: 375px; border-radius: 28px;
    border: 8px solid #2b303c; margin: -8px 0 0 -4px">
"""


def stage(folder, env):
    """An agent that deletes too much, and then crashes. Returns the project and the run's id."""
    project = Project(folder / "webshop", env, warm=False)
    for name, text in FILES.items():
        (project / name).parent.mkdir(exist_ok=True)
        (project / name).write_text(text)
    (folder / "agent.sh").write_text(AGENT)
    command = ["sh", str(folder / "agent.sh"), "{conversation}"]
    policy = {"agents": {"coder": {"command": command, "resume": command}}, "supervision": {"maxRestarts": 0}}
    (folder / "policy.json").write_text(json.dumps(policy))
    flags = ["--id", "payments-api", "--policy", folder / "policy.json", "--agent", "coder"]
    project.takeback("run", *flags, TASK, expect=1)
    return project, "payments-api"


def photograph(chromium, link, folder):
    def opened(width, height, scheme):
        size = {"width": width, "height": height}
        page = chromium.new_page(viewport=size, color_scheme=scheme, locale="en-GB", device_scale_factor=2)
        page.route("**/api/run?*", without_the_folder)
        page.goto(link)
        return page

    def without_the_folder(route):
        """The temporary folder is shown as a home folder. Long polls are left unanswered, so that nothing moves."""
        if "after=" not in route.request.url:
            response = route.fetch()
            route.fulfill(response=response, body=response.text().replace(str(folder), "/home/ada"))

    def shot(page):
        page.mouse.move(0, 0)
        return base64.b64encode(page.screenshot(animations="disabled")).decode()

    desktop = opened(1160, 836, "light")
    desktop.get_by_role("button", name="Edit shop/checkout.py").last.click()
    desktop.get_by_text("payments.create").wait_for()
    desktop.evaluate("scrollTo(0, 0)")
    phone = opened(375, 820, "dark")
    phone.get_by_role("button", name="Roll back").click()
    phone.get_by_text("will be taken back").first.wait_for()
    phone.evaluate("scrollTo(0, 0)")
    frame = chromium.new_page(viewport={"width": 1640, "height": 900}, device_scale_factor=1.25)
    frame.set_content(FRAME.replace("DESKTOP", shot(desktop)).replace("PHONE", shot(phone)))
    frame.screenshot(path=PICTURE)


def main():
    with tempfile.TemporaryDirectory() as name, sync_playwright() as playwright:
        folder = Path(name).resolve()
        env = environment_for(folder, download.obtain(print))
        try:
            project, run = stage(folder, env)
            link = project.json("console", "--add-user", "ada")["url"]
            photograph(browser.launch(playwright), f"{link}&run={run}", folder)
        finally:
            Project(folder, env, warm=False).takeback("down")
    print(f"{PICTURE}: {PICTURE.stat().st_size // 1000} kB")


if __name__ == "__main__":
    main()
