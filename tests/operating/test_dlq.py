"""`ackgate dlq`."""

import os
import pty
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness.api import OK, REJECT, RETRY, ids
from harness.waiting import eventually
from operating.support import HOSTILE, Commands, assert_inert, plant, reject

FAILURES = {"a": "Timeout at the bank", "b": "no such customer", "c": "timeout at the warehouse"}


@pytest.fixture
def dlq(vhost, orders):
    """An empty dead-letter queue with the broker's own delivery limit."""
    return vhost.declare("orders.dlq", "quorum")


def test_listing_and_filters(vhost, orders, client, cli):
    assert cli.dead_ids(orders) == []
    reject(vhost, client, orders, FAILURES)

    assert re.search(
        r"^b +rejected +1 +20\S+Z +no such customer$", cli("dlq", "list", orders), re.M
    )
    assert cli.dead_ids(orders, "--match", "TIMEOUT") == ["a", "c"]
    assert cli.dead_ids(orders, "--match", "timeout", "--limit", 1) == ["a"]
    assert cli.dead_ids(orders, "--id", "b", "--reason", "rejected") == ["b"]
    assert cli.dead_ids(orders, "--reason", "too_large") == []
    assert cli.dead_ids(orders) == ["a", "b", "c"]
    assert "--match" in cli.refusal("dlq", "purge", orders, "--yes", "--match", "")


@pytest.mark.usefixtures("dlq")
def test_a_limit_picks_the_same_letters_each_time(vhost, orders, cli):
    plant(vhost, orders, 100)
    everything = cli.dead_ids(orders)

    exported = [letter["id"] for letter in cli.json("dlq", "export", orders, "--limit", 5)]
    cli("dlq", "purge", orders, "--limit", 5, stdin="y\n")

    assert exported == everything[:5]
    assert cli.dead_ids(orders) == everything[5:]


def test_show_and_export_give_the_whole_message(vhost, orders, client, cli):
    vhost.publish(orders, f"first\n{HOSTILE}", message_id="text", headers={"big": 2**62 + 1})
    vhost.publish(orders, b"\xff\x00")
    stream = client.subscribe(orders)
    assert stream.nack(*stream.take(2), action=REJECT, reason=HOSTILE) == [OK, OK]
    vhost.await_ready("orders.dlq", 2)

    binary, text = sorted(cli.json("dlq", "export", orders), key=lambda letter: letter["id"])
    shown = cli("dlq", "show", orders, "text")

    assert (text["last_failure"], text["message"]["body"]) == (HOSTILE, f"first\n{HOSTILE}")
    assert text["message"]["headers"]["big"] == 2**62 + 1
    assert binary["message"]["body_base64"] == "/wA="
    assert "  first\n" in shown
    assert_inert(shown + cli("dlq", "list", orders) + cli("dlq", "export", orders))
    assert "/wA=" in cli("dlq", "show", orders, binary["id"])
    assert "no dead letter" in cli.refusal("dlq", "show", orders, "other")
    assert vhost.ready("orders.dlq") == 2


def test_listings_lose_nothing_to_a_delivery_limit(vhost, orders, client, cli):
    reject(vhost, client, orders, FAILURES)
    vhost.set_policy("limit", "dlq$", {"delivery-limit": 20})
    eventually(lambda: vhost.describe("orders.dlq").get("policy"), "the policy")
    before = cli("dlq", "export", orders)

    for _ in range(24):
        assert sorted(cli.dead_ids(orders)) == ["a", "b", "c"]

    assert sorted(cli("dlq", "export", orders).splitlines()) == sorted(before.splitlines())


@pytest.mark.usefixtures("dlq")
def test_listings_at_once_each_see_every_letter(vhost, orders, start_gateway, cli):
    plant(vhost, orders, 700)
    other = Commands("--gateway", start_gateway().address)

    def listing(commands):
        done = eventually(lambda: (run := commands.run("dlq", "list", orders)).stdout and run)
        return len({line.split()[0] for line in done.stdout.splitlines()[1:]})

    with ThreadPoolExecutor() as pool:
        assert list(pool.map(listing, [cli, other, cli])) == [700] * 3


def test_a_redriven_message_is_as_first_published(vhost, orders, start_gateway):
    gateway = start_gateway(defaults={"max_attempts": 2, "retry_delays": ["10ms"]})
    cli = Commands("--gateway", gateway.address)
    vhost.bind(orders, "shop")
    headers = {
        "traceparent": "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01",
        "CC": ["x"],
    }
    vhost.publish(
        "order.new", "1", exchange="shop", message_id="a", headers=headers, expiration="900000"
    )
    stream = gateway.client.subscribe(orders)
    first = stream.take_one()
    assert stream.nack(first, action=RETRY) == [OK]
    retry = stream.take_one()
    assert stream.nack(retry, action=RETRY, reason="again") == [OK]
    vhost.await_ready("orders.dlq", 1)
    [letter] = cli.json("dlq", "list", orders)
    assert (letter["reason"], letter["attempts"]) == ("attempts_exhausted", 2)

    assert "Sent 1 of 1" in cli("dlq", "redrive", orders)

    redriven = stream.take_one()
    assert redriven.message == retry.message == first.message
    assert redriven.message.headers["traceparent"].string_value == headers["traceparent"]
    assert (redriven.attempt, redriven.last_failure) == (1, "")
    assert (redriven.exchange, redriven.routing_key) == ("shop", "order.new")
    assert cli.dead_ids(orders) == []


def test_only_matching_letters_go_and_a_dry_run_moves_none(vhost, orders, client, cli):
    reject(vhost, client, orders, FAILURES)

    *letters, summary = cli.json("dlq", "redrive", orders, "--match", "timeout", "--dry-run")
    assert ([letter["id"] for letter in letters], summary["redriven"]) == (["a", "c"], 2)
    assert vhost.ready(orders) == 0

    cli("dlq", "redrive", orders, "--match", "timeout", "--limit", 1)
    assert cli.dead_ids(orders) == ["b", "c"]
    assert ids(client.lease(orders, max_messages=3, wait=30)) == ["a"]


@pytest.mark.usefixtures("store")
def test_a_letter_that_is_already_done_stays(vhost, orders, client, cli):
    reject(vhost, client, orders, {"a": "failed", "b": "failed"})
    stream = client.subscribe(orders)
    vhost.fill(orders, ["a"])
    stream.drain(1)

    assert "a stays: its key 'a' is already done" in cli("dlq", "redrive", orders)

    assert (ids(stream.drain(1)), cli.dead_ids(orders)) == (["b"], ["a"])
    cli("key", "forget", orders, "a")
    cli("dlq", "redrive", orders)
    assert ids(stream.drain(1)) == ["a"]


@pytest.mark.usefixtures("dlq")
def test_a_redrive_ends_although_its_letters_fail_again(vhost, orders, client, cli):
    plant(vhost, orders, 40)
    stream = client.subscribe(orders)

    with ThreadPoolExecutor() as pool:
        redrive = pool.submit(cli.json, "dlq", "redrive", orders, "--rate", 40)
        for _ in range(40):
            assert stream.nack(stream.take_one(), action=REJECT) == [OK]
        assert redrive.result()[-1]["redriven"] == 40

    vhost.await_ready("orders.dlq", 40)
    assert stream.untaken == []


@pytest.mark.usefixtures("dlq")
@pytest.mark.parametrize("victim", ["command", "gateway", "gateway, gently"])
def test_killing_a_redrive_loses_nothing(vhost, orders, gateway, cli, victim):
    plant(vhost, orders, 400)
    slow = cli.command("dlq", "redrive", orders, "--match", "odd", "--rate", 2)
    with subprocess.Popen(slow, stderr=subprocess.PIPE, text=True) as command:
        eventually(lambda: vhost.ready(orders) >= 2, "the redrive to start")
        if victim != "command":
            gateway.kill() if victim == "gateway" else gateway.stop()
            assert command.wait() == 1
            gateway.start().await_ready()
        command.kill()
    eventually(lambda: vhost.ready(orders) + vhost.ready("orders.dlq") >= 400, "letters to return")
    assert vhost.ready(orders) < 200

    cli("dlq", "redrive", orders)

    sent = vhost.take(orders, vhost.ready(orders))
    assert {one.properties.message_id for one in sent} == {f"m{n}" for n in range(400)}


def test_letters_that_their_queue_refuses_stay(vhost, cli):
    queue = vhost.declare("orders", "classic", {"x-max-length": 3, "x-overflow": "reject-publish"})
    vhost.declare("orders.dlq", "quorum")
    plant(vhost, queue, 5)

    said = cli.refusal("dlq", "redrive", queue)

    assert "at least 3 sent back" in said
    assert "still a dead letter" in said
    assert cli.dead_ids(queue) == ["m3", "m4"]


def test_the_brokers_own_dead_letters(vhost, start_gateway):
    route = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "orders.dlq"}
    queue = vhost.declare("orders", "classic", route)
    gateway = start_gateway(defaults={"dead_letter": "broker"})
    cli = Commands("--gateway", gateway.address)
    assert "dead_letter setting" in cli.refusal("dlq", "list", queue)
    vhost.declare("orders.dlq")
    reject(vhost, gateway.client, queue, {"a": "lost on the way"})

    [letter] = cli.json("dlq", "list", queue)
    cli("dlq", "redrive", queue)

    assert (letter["reason"], letter["routing_key"]) == ("rejected", queue)
    assert gateway.client.lease_one(queue).message.body == b"a"


def test_purge_asks_first(vhost, orders, client, cli):
    reject(vhost, client, orders, FAILURES)

    for answer in ("", "n\n"):
        assert "Delete 3 dead letters" in cli.refusal("dlq", "purge", orders, stdin=answer)
    assert "Deleted 2" in cli("dlq", "purge", orders, "--match", "timeout", stdin="y\n")
    assert cli.dead_ids(orders) == ["b"]
    assert cli.json("dlq", "purge", orders, "--yes") == [{"purged": 1}]
    assert (cli.dead_ids(orders), vhost.ready(orders)) == ([], 0)


@pytest.mark.usefixtures("dlq")
def test_a_terminal_gets_a_progress_bar(vhost, orders, cli):
    plant(vhost, orders, 10)
    screen, terminal = pty.openpty()

    command = cli.command("dlq", "redrive", orders, "--rate", 20)
    subprocess.run(command, stderr=terminal, env={"TERM": "xterm"}, check=True, timeout=90)

    assert re.search(
        r"of 10 read, \d+ sent back", os.read(screen, 1 << 16).decode(errors="replace")
    )
    os.close(screen)
    os.close(terminal)


def peak_mebibytes(pid):
    return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


@pytest.mark.full
@pytest.mark.timeout(900)
@pytest.mark.usefixtures("dlq")
def test_100_000_letters_take_little_memory(vhost, orders, gateway, cli):
    plant(vhost, orders, 100_000, body=bytes(1000))
    at_start, peaks, seen = peak_mebibytes(gateway.pid), [], set()

    with subprocess.Popen(cli.command("dlq", "list", orders), stdout=subprocess.PIPE) as listing:
        for number, line in enumerate(listing.stdout):
            seen.add(line.split()[0])
            if number in (5000, 95_000):
                peaks.append(peak_mebibytes(listing.pid))
    summaries = [
        cli.json("dlq", "redrive", orders, "--match", half, timeout=400) for half in ("odd", "even")
    ]

    assert len(seen - {b"ID"}) == 100_000
    assert [summary["redriven"] for [summary] in summaries] == [50_000, 50_000]
    assert (vhost.ready(orders), vhost.ready("orders.dlq")) == (100_000, 0)
    # The bodies alone are 95 MiB.
    assert peak_mebibytes(gateway.pid) - at_start < 40
    assert peaks[1] - peaks[0] < 8


@pytest.mark.full
@pytest.mark.usefixtures("dlq")
def test_large_letters_are_exported_in_small_pages(vhost, orders, gateway, cli):
    plant(vhost, orders, 60, body=b"x" * (5 << 20))
    at_start = peak_mebibytes(gateway.pid)

    with subprocess.Popen(cli.command("dlq", "export", orders), stdout=subprocess.PIPE) as export:
        assert [len(line) >> 20 for line in export.stdout] == [5] * 60

    assert peak_mebibytes(gateway.pid) - at_start < 200
