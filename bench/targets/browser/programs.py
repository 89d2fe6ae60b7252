"""Find a browser on this machine, and say how to start it with no window, no history and no way to the network."""

import json
import os
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

from bench.core.errors import could_not_run

# For each browser, its names on the PATH, and then where it lies among the programs of macOS and of Windows.
PROGRAMS = {
    "chrome": (
        "google-chrome",
        "google-chrome-stable",
        "Google Chrome.app/Contents/MacOS/Google Chrome",
        "Google/Chrome/Application/chrome.exe",
    ),
    "chromium": (
        "chromium",
        "chromium-browser",
        "Chromium.app/Contents/MacOS/Chromium",
        "Chromium/Application/chrome.exe",
    ),
    "edge": (
        "microsoft-edge",
        "Microsoft Edge.app/Contents/MacOS/Microsoft Edge",
        "Microsoft/Edge/Application/msedge.exe",
    ),
    "firefox": ("firefox", "firefox-esr", "Firefox.app/Contents/MacOS/firefox", "Mozilla Firefox/firefox.exe"),
}
VARIABLE = "BENCH_BROWSER"
CHROMIUM_FLAGS = (
    "--headless",
    "--no-first-run",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-extensions",
    "--disable-component-extensions-with-background-pages",
    "--disable-default-apps",
    "--disable-sync",
    "--disable-breakpad",
    "--password-store=basic",
    "--use-mock-keychain",
    # It is frozen between its blocks, and must not take that for a hang.
    "--disable-hang-monitor",
    "--disable-gpu-watchdog",
    "--disable-renderer-backgrounding",
    "--disable-background-timer-throttling",
    # Each of these starts a renderer that no page needs.
    "--disable-features=SpareRendererForSitePerProcess,Translate,OptimizationHints,MediaRouter,InitialWebUI,WebUIOmniboxPopup",
)
# The last lets it fall back to a software adapter.
WITH_GPU = ("--enable-gpu", "--enable-unsafe-webgpu", "--enable-unsafe-swiftshader")
FIREFOX_PREFERENCES = {
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "datareporting.healthreport.uploadEnabled": False,
    "toolkit.telemetry.unified": False,
    "app.update.enabled": False,
    "app.normandy.enabled": False,
    "browser.shell.checkDefaultBrowser": False,
    "browser.aboutwelcome.enabled": False,
    "browser.newtabpage.enabled": False,
    "browser.startup.homepage_override.mstone": "ignore",
    "termsofuse.bypassNotification": True,
    "dom.ipc.processPrelaunch.enabled": False,
    "dom.max_script_run_time": 0,
}


class Program(NamedTuple):
    path: str

    def command(self, profile: Path, address: str, uses_gpu: bool) -> list[str]:
        """The command that opens the address with a new profile, which it writes into that empty folder."""
        if "firefox" in Path(self.path).name.lower():
            lines = [f"user_pref({json.dumps(key)}, {json.dumps(own)});\n" for key, own in FIREFOX_PREFERENCES.items()]
            (profile / "user.js").write_text("".join(lines), encoding="utf-8")
            return [self.path, "--headless", "--no-remote", "--profile", str(profile), address]
        flags = [*CHROMIUM_FLAGS, f"--user-data-dir={profile}"]
        flags += WITH_GPU if uses_gpu else ["--disable-gpu"]
        if sys.platform == "linux" and os.geteuid() == 0:
            flags.append("--no-sandbox")  # It refuses to start as root otherwise.
        return [self.path, *flags, address]


def find_browser(which: str) -> Program:
    """Find the browser of this name, or with no name the one that the environment gives, or else any."""
    if not which and (given := os.environ.get(VARIABLE)):
        if path := shutil.which(Path(given).expanduser()):
            return Program(path)
        raise could_not_run("no_browser", f"{VARIABLE} is {given}, which is not a program. Correct it, or unset it.")
    homes = ["/Applications", *filter(None, map(os.environ.get, ("ProgramFiles", "ProgramFiles(x86)", "LOCALAPPDATA")))]
    for name in (name for browser in ([which] if which else PROGRAMS) for name in PROGRAMS[browser]):
        places = [f"{home}/{name}" for home in homes] if "/" in name else [name]
        if path := next(filter(None, map(shutil.which, places)), None):
            return Program(path)
    step = f"Install one, as with `apt install chromium`, or name its program in {VARIABLE} and use --target browser."
    raise could_not_run("no_browser", f"bench found no {which or 'Chrome, Chromium, Edge or Firefox'}. {step}")
