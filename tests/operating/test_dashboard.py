"""The dashboard, in headless Chromium."""

import importlib
import re

import pytest

from harness.api import ids, pb, publication
from harness.process import tool
from harness.waiting import WAIT_TIMEOUT, eventually
from operating.support import UNSAFE_TEXT, Commands, reject

pytestmark = [pytest.mark.full, pytest.mark.xdist_group("browser")]


@pytest.fixture(scope="module")
def browser():
    # Imported late, so that a run without --full does not pay for it.
    with importlib.import_module("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=tool("chromium"))


@pytest.fixture
def visit(browser):
    """Opens a gateway's page. The test fails on a script error or a request to anywhere else."""
    faults = []
    with browser.new_context(color_scheme="light") as context:
        context.set_default_timeout(WAIT_TIMEOUT * 1000)

        def open_page(gateway):
            page, home = context.new_page(), f"http://{gateway.http_address}/"
            page.on("pageerror", lambda error: faults.append(error))
            page.on("request", lambda sent: sent.url.startswith(home) or faults.append(sent.url))
            page.goto(home)
            return page

        yield open_page
    assert faults == []


def sees(scope, text):
    scope.get_by_text(text).filter(visible=True).first.wait_for()


def click(scope, name):
    scope.get_by_role("button", name=name, exact=True).click()


def test_from_empty_to_live_to_disconnected(vhost, orders, gateway, visit):
    page = visit(gateway)
    sees(page, "No queues yet")

    stream = gateway.client.subscribe(orders, client_id="shop-1", prefetch=2)
    sees(page, "No worker holds a message.")
    sees(page, "No dead letters.")
    vhost.fill(orders, 50)
    stream.take(2)
    sees(page.get_by_role("region", name="Clients"), "2 of 2")
    sees(page.get_by_role("region", name="Oldest leases"), "m1")
    line = page.get_by_role("img", name="Backlog").locator(".line.accent")
    eventually(lambda: len(set(re.findall(r",([\d.]+)", line.get_attribute("d")))) > 1, "a slope")

    stream.cancel()
    sees(page, "orders is stalled: 50 ready, and no client is consuming")
    gateway.kill()
    sees(page, "the gateway does not answer")
    gateway.start()
    sees(page, "broker up")


def test_a_rows_button_acts_on_that_row_when_ids_repeat(vhost, orders, gateway, visit):
    vhost.declare("orders.dlq", "quorum")
    for body in ("first", "second"):
        vhost.publish("orders.dlq", body, message_id="twin")
    stream = gateway.client.subscribe(orders)

    visit(gateway).get_by_role("button", name="Redrive twin").nth(1).click()

    assert stream.take_one().message.body == b"second"


def test_dead_letters_are_filtered_viewed_and_redriven(vhost, orders, gateway, visit):
    reject(vhost, gateway.client, orders, {"a": "timeout", "b": "no stock", "c": "timeout"})
    page = visit(gateway)
    rows, search = page.locator("#letters tbody tr"), page.get_by_label("Last failure contains")

    click(page, "View b")
    sees(page.get_by_role("dialog"), "no stock")
    click(page, "Cancel")
    search.fill("nothing")
    search.press("Enter")
    sees(page, "Nothing matches, of 3 dead letters.")
    search.fill("timeout")
    search.press("Enter")
    eventually(lambda: rows.count() == 2)
    click(page, "Redrive all matching")
    click(page.get_by_role("dialog"), "Redrive")

    sees(page, "Sent 2 dead letters back to orders.")
    stream = gateway.client.subscribe(orders)
    assert ids(stream.drain(2)) == ["a", "c"]
    search.fill("")
    search.press("Enter")
    click(page, "Redrive b")
    assert ids(stream.drain(1)) == ["b"]
    sees(page, "No dead letters.")


def test_markup_in_a_message_is_shown_as_text(vhost, gateway, visit):
    markup = "<img src=x onerror=window.hacked=1>"
    queue = vhost.declare(f"{markup}#&%")
    reject(vhost, gateway.client, queue, {markup: UNSAFE_TEXT})
    vhost.fill(queue, [f"held {markup}"])
    gateway.client.subscribe(queue, client_id=markup).take_one()
    page = visit(gateway)

    page.get_by_role("navigation").get_by_role("link").click()
    sees(page.get_by_role("region", name="Oldest leases"), f"held {markup}")
    click(page, f"View {markup}")
    sees(page.get_by_role("dialog"), 'onerror="window.hacked=1"')

    assert page.locator("img").count() == 1
    assert page.evaluate("window.hacked") is None


def test_the_keyboard_reaches_everything_and_keeps_its_place(vhost, orders, gateway, visit):
    gateway.client.subscribe(vhost.declare("invoices"))
    stream = gateway.client.subscribe(orders)
    vhost.fill(orders, 1)
    held = stream.take_one()
    page = visit(gateway)

    def press(name):
        sees(page, name.split()[0])
        focus = "document.activeElement.ariaLabel ?? document.activeElement.textContent"
        eventually(
            lambda: page.keyboard.press("Tab") or page.evaluate(focus).startswith(name), name
        )
        page.keyboard.press("Enter")

    press("orders")
    press("Pause orders")
    press("Pause")
    stream.notice(pb.STREAM_STATE_PAUSED)
    sees(page, "an operator has paused it")
    assert page.evaluate("document.activeElement.ariaLabel") == "Resume orders"
    page.keyboard.press("Enter")
    stream.notice(pb.STREAM_STATE_FLOWING)
    press("Release m0")
    press("Release")
    assert stream.revoked() == {held.lease_id: pb.REVOKE_REASON_RELEASED}


def test_it_follows_the_systems_theme_until_one_is_chosen(gateway, visit):
    page = visit(gateway)

    def is_dark():
        colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
        return int(re.search(r"\d+", colour)[0]) < 128

    assert not is_dark()
    page.emulate_media(color_scheme="dark")
    assert is_dark()
    click(page, "Switch theme")
    page.reload()
    assert not is_dark()


def test_signing_in(orders, start_gateway, visit):
    [admin] = Commands().json("token", "admin", "--admin")
    [worker] = Commands().json("token", "worker", "--consume", orders)
    gateway = start_gateway(clients=[admin["client"], worker["client"]])
    gateway.connect(token=worker["token"]).subscribe(orders)
    page = visit(gateway)

    def sign_in(client):
        page.get_by_label("Admin token").fill(client["token"])
        page.keyboard.press("Enter")

    sign_in(worker)
    sees(page, "does not have the admin right")
    assert page.get_by_role("navigation").count() == 0
    sign_in(admin)
    sees(page.get_by_role("navigation"), orders)
    click(page, "Sign out")
    sees(page, "Admin token")


def test_blocked_keys_are_shown_and_unblocked(vhost, orders, start_gateway, visit):
    gateway = start_gateway(defaults={"order_key": "correlation_id", "retry_delays": ["1h"]})
    stream = gateway.client.subscribe(orders)
    for name in ("first", "second"):
        vhost.publish(orders, message_id=name, correlation_id=UNSAFE_TEXT)
    stream.nack(stream.take_one(), reason="the bank is down")
    page = visit(gateway)
    keys = page.get_by_role("region", name="Blocked keys")

    sees(keys, "it last failed with: the bank is down")
    keys.get_by_role("button", name="Retry now").click()
    stream.nack(stream.take_one(), reason="it still is")
    sees(keys, "it last failed with: it still is")
    keys.get_by_role("button", name="Dead-letter").click()
    click(page.get_by_role("dialog"), "Dead-letter")

    assert ids(stream.drain(1)) == ["second"]
    sees(keys, "No key is blocked.")
    assert page.evaluate("window.hacked") is None


def test_a_scheduled_message_is_found_and_called_off(orders, gateway, visit):
    names = [*(f"m{number}" for number in range(11)), UNSAFE_TEXT]
    gateway.client.publish(*(publication(orders, message_id=name, delay=7300) for name in names))
    page = visit(gateway)
    scheduled = page.get_by_role("region", name="Scheduled messages")
    sees(scheduled, "The first 10 of 12 messages.")

    scheduled.get_by_label("Message ID").fill("m7")
    click(scheduled, "Find")
    eventually(lambda: scheduled.get_by_role("row").count() == 2, "one match")
    sees(scheduled, "in 2 h")
    click(scheduled, "Call off m7")
    click(page.get_by_role("dialog"), "Call off")

    sees(scheduled, "Nothing matches.")
    assert Commands("--gateway", gateway.address)("scheduled", "count").strip() == "11"


def test_a_long_job_is_marked_as_detached(vhost, orders, start_gateway, visit):
    gateway = start_gateway(defaults={"max_hold": "1d"}, timers={"detach": "1s"})
    vhost.publish(orders, message_id="job")
    gateway.client.lease_one(orders, lease_duration=600)

    sees(visit(gateway).get_by_role("region", name="Oldest leases"), "detached")


def test_limits_and_tenants_show_and_the_breaker_closes(vhost, orders, start_gateway, visit):
    settings = {"breaker_failures": 2, "breaker_pause": "1h", "fair_key": "header:tenant"}
    gateway = start_gateway(defaults=settings)
    stream = gateway.client.subscribe(orders)
    vhost.fill(orders, 2)
    stream.nack(*stream.take(2), delay=3600)
    stream.notice(pb.STREAM_STATE_BREAKER_OPEN)
    vhost.publish(orders, message_id="next", headers={"tenant": "<b>acme</b>"})
    page = visit(gateway)

    sees(page.get_by_role("region", name="Limits"), "Held back by its breaker.")
    sees(page.get_by_role("region", name="Busiest tenants"), "<b>acme</b>")
    click(page, "Close the breaker of orders")
    click(page.get_by_role("dialog"), "Close it")

    assert ids(stream.drain(1)) == ["next"]
    sees(page, "Within its limits.")
