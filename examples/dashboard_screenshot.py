"""Make docs/dashboard.png from the demo's queue. It needs the `dev` extra, and Chromium on PATH."""

import shutil
import threading
import time
from pathlib import Path

from dashboard_demo import busy_queue
from playwright.sync_api import sync_playwright
from werkzeug.serving import make_server

from antelope_scheduler import Scheduler
from antelope_scheduler.dashboard import create_app

TARGET = Path(__file__).parents[1] / "docs/dashboard.png"
FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]

with busy_queue() as url, sync_playwright() as playwright:
    app = create_app(Scheduler(url), authorize=lambda request: "demo", read_only=False)
    server = make_server("127.0.0.1", 0, app, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)
    page = browser.new_page(viewport={"width": 1120, "height": 700}, timezone_id="UTC")
    time.sleep(5)  # The demo's worker gets busy.
    page.goto(f"http://127.0.0.1:{server.port}/failures")
    # The picture has no path of this machine, and ends above the footer.
    for place in page.locator("article code").all():
        place.evaluate("code => code.textContent = code.textContent.split('/').pop()")
    last = page.locator("article").last.bounding_box()
    clip = {"x": 0, "y": 0, "width": 1120, "height": last["y"] + last["height"] + 15}
    page.screenshot(path=TARGET, clip=clip, full_page=True)
    server.shutdown()

print(f"Wrote {TARGET}, {TARGET.stat().st_size:,} bytes")
