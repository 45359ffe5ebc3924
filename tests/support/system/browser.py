"""Chromium and axe-core, for a machine that may have neither."""

import os
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

import platformdirs

from support.coding_agents.programs import node_folder
from takeback.store.system.file_locks import locked

AXE = "axe-core@4.14.1"
NAMES = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable")
QUIET = ["--disable-gpu", "--disable-quic", "--no-proxy-server"]
"""Playwright itself turns the browser's background networking off."""
# Each window draws its address bar's popups as web pages, unseen, which costs more than the console's page does.
_COSTLY = "WebUIOmniboxPopup,WebUIOmniboxAimPopup,SpareRendererForSitePerProcess"
# Only the last --disable-features counts, so it has to repeat these of Playwright's.
_PLAYWRIGHTS = (
    "AvoidUnnecessaryBeforeUnloadCheckSync,DestroyProfileOnBrowserClose,HttpsUpgrades,HttpsFirstBalancedModeAutoEnable,"
    "LensOverlay,MediaRouter,PaintHolding,ThirdPartyStoragePartitioning,AvoidCorsURLLoaderRestartOnRedirect,"
    "OptimizationHints,NetworkTimeServiceQuerying,AimEnabled,PreconnectToSearch"
)
_CACHE = Path(platformdirs.user_cache_dir("takeback-tests"))


class NoBrowser(Exception):
    pass


def find_browser(playwrights_own, download=(sys.executable, "-m", "playwright", "install", "chromium"), cache=_CACHE):
    """From PATH, else Playwright's download, which goes to `playwrights_own`, else the system's packages."""
    complaints = []

    def succeeds(*command):
        try:
            options = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True, "timeout": 900}
            done = subprocess.run(command, env={**os.environ, "DEBIAN_FRONTEND": "noninteractive"}, **options)
            complaint = done.returncode and ((done.stderr + done.stdout).strip()[-300:] or f"status {done.returncode}")
        except (OSError, subprocess.TimeoutExpired) as error:
            complaint = str(error)
        if complaint:
            complaints.append(f"{' '.join(map(str, command))}: {complaint}")
        return not complaint

    def working(*programs):
        """One may be a stub that asks for a snap, or lack the system's libraries."""
        found = filter(None, map(shutil.which, programs))
        return next((program for program in found if succeeds(program, "--version")), None)

    def downloaded():
        return working(playwrights_own) or (succeeds(*download) and working(playwrights_own))

    def packaged():
        apt_get = ["apt-get"] if os.geteuid() == 0 else ["sudo", "-n", "apt-get"]
        succeeds(*apt_get, "update")  # One source that is down does not keep the others from serving.
        return succeeds(*apt_get, "install", "-y", "--no-install-recommends", "chromium") and working(*NAMES)

    with locked(cache / "browser.lock"):
        if program := working(*NAMES) or downloaded() or packaged():
            return program
    advice = "The console's tests need Chromium. Put it on PATH, or run `playwright install --with-deps chromium`."
    raise NoBrowser("\n".join([advice, *complaints]))


def launch(playwright):
    flags = [*QUIET, f"--disable-features={_COSTLY},{_PLAYWRIGHTS}"]
    return playwright.chromium.launch(executable_path=find_browser(playwright.chromium.executable_path), args=flags)


@cache
def axe_source():
    prefix = _CACHE / AXE
    with locked(prefix.with_name(f"{prefix.name}.lock")):
        if not (prefix / "installed").exists():
            path = os.pathsep.join([node_folder(), os.environ["PATH"]])
            command = ["npm", "install", "--no-package-lock", "--no-audit", "--no-fund", "--prefix", str(prefix)]
            prefix.mkdir(exist_ok=True)
            subprocess.run([*command, AXE], env={**os.environ, "PATH": path}, check=True)
            (prefix / "installed").touch()
    return (prefix / "node_modules" / "axe-core" / "axe.min.js").read_text()
