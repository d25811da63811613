"""What a person does with a browser tab, beyond Playwright's own clicks and keys."""

from playwright.sync_api import expect

from clew.adapters.console.login_tickets import link

PHONE = {"viewport": {"width": 390, "height": 640}, "has_touch": True, "is_mobile": True}


def signed_in(open_tab, cluster, **settings):
    tab = open_tab(**settings)
    tab.goto(link(cluster.url, cluster.token))
    return tab


def centre(locator):
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def swipe(tab, start, dx, dy, steps=10):
    """Drag one finger. The events enter Chromium where a screen's do, so it decides for itself whether to scroll."""
    screen = tab.context.new_cdp_session(tab)
    for step in range(steps + 1):
        finger = {"x": start[0] + dx * step / steps, "y": start[1] + dy * step / steps}
        screen.send(
            "Input.dispatchTouchEvent", {"type": "touchMove" if step else "touchStart", "touchPoints": [finger]}
        )
    screen.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    screen.detach()


def wait_for_refresh(tab):
    """Return once the page shows a state that was read after this call began."""
    # The second request is sent only after the reply to the first has been applied.
    for _ in range(2):
        tab.wait_for_event("request", lambda request: request.resource_type == "fetch")


def type_time(tab, text=None):
    """Press Enter in the time box, after replacing its text if some is given."""
    box = tab.get_by_label("The time shown")
    if text is not None:
        box.fill(text)
    with tab.expect_navigation():
        box.press("Enter")


def expect_status(tab, label):
    expect(tab.locator("#present")).to_have_text(label)
