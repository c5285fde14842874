"""Opening a page in the system's Chromium, and checking that it can be read."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from bench.service.common import PATIENCE_S
from tests.toolkit import require

DESKTOP, PHONE = {"width": 1280, "height": 900}, {"width": 360, "height": 740}

# The contrast is WCAG's, and 4.5 is its level AA.
_ILLEGIBLE_TEXTS = """() => {
  const luminance = color => color.match(/[\\d.]+/g).slice(0, 3).map(level => level / 255)
    .map(level => level <= 0.04045 ? level / 12.92 : ((level + 0.055) / 1.055) ** 2.4)
    .reduce((sum, level, index) => sum + level * [0.2126, 0.7152, 0.0722][index], 0.05);
  const found = [], walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), range = new Range();
  while (walker.nextNode()) {
    const text = walker.currentNode, element = text.parentElement, style = getComputedStyle(element);
    if (!text.data.trim() || !element.checkVisibility()) continue;
    range.selectNode(text);
    const box = range.getBoundingClientRect(), scale = element.getScreenCTM?.().a ?? 1;
    let background = null, left = 0, right = document.documentElement.clientWidth;
    for (let each = element; each; each = each.parentElement) {
      const {backgroundColor, overflowX} = getComputedStyle(each), edges = each.getBoundingClientRect();
      if (backgroundColor !== "rgba(0, 0, 0, 0)") background ??= backgroundColor;
      if (overflowX !== "visible") [left, right] = [Math.max(left, edges.left), Math.min(right, edges.right)];
    }
    const ink = element instanceof SVGElement ? style.fill : style.color;
    const ratio = luminance(ink) / luminance(background ?? "rgb(255, 255, 255)");
    if (Math.max(ratio, 1 / ratio) < 4.5) found.push(`faint: ${text.data}`);
    if (parseFloat(style.fontSize) * scale < 12) found.push(`small: ${text.data}`);
    if (box.left < left - 1 || box.right > right + 1) found.push(`cut off: ${text.data}`);
  }
  return found;
}"""


@contextmanager
def opened(url):
    """Playwright's page, and the lines of its console, where errors and breaches of a policy show too."""
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    require(bool(chromium), "Chromium is not on PATH")
    expect.set_options(timeout=1000 * PATIENCE_S)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--no-proxy-server", "--disable-gpu"])
        page, console = browser.new_page(viewport=DESKTOP), []
        page.on("console", lambda message: console.append(message.text))
        page.on("pageerror", lambda error: console.append(str(error)))
        page.goto(url)
        yield page, console


def illegible_texts(page):
    """Those that are faint, small or cut off: on a desktop and a phone, in light mode and dark."""
    found = []
    for size, scheme in ((PHONE, "dark"), (PHONE, "light"), (DESKTOP, "dark"), (DESKTOP, "light")):
        page.set_viewport_size(size)
        page.emulate_media(color_scheme=scheme)
        page.evaluate("new Promise(requestAnimationFrame)")
        found += [f"{size['width']} px, {scheme}: {text}" for text in page.evaluate(_ILLEGIBLE_TEXTS)]
    return found
