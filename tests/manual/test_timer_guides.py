"""Runs the code of the guides to long jobs, snoozes, scheduled messages and follow-ups."""

import json
import shlex
import tomllib

from manual.pages import DOCS, shell_blocks, shown_files
from timers.support import await_empty_timers, commands, ids_until_marker


def test_long_jobs(start_gateway, start_python, vhost):
    program, settings = shown_files(DOCS / "guides/long-jobs.md")
    gateway = start_gateway(**tomllib.loads(settings.read_text()))
    first = start_python(program, ACKGATE_GATEWAY=gateway.address)
    first.wait_for(lambda: vhost.consumers("videos"), "it to subscribe")
    vhost.publish("videos", '{"parts": 30}', message_id="video-1")
    first.wait_for(lambda: "part 1\n" in first.stdout, "the job to start")

    assert first.stop() == 0
    second = start_python(program, ACKGATE_GATEWAY=gateway.address)

    expected = "".join(f"encoded part {part}\n" for part in range(30))
    second.wait_for(lambda: first.stdout + second.stdout == expected, "each part once")


def test_snooze(start_python, vhost, tmp_path):
    [program] = shown_files(DOCS / "guides/snooze.md")
    worker = start_python(program)
    worker.wait_for(lambda: vhost.consumers("imports"), "it to subscribe")
    vhost.publish("imports", json.dumps({"path": str(tmp_path / "rows.csv")}))
    worker.wait_for(lambda: vhost.exists("ackgate.timers"), "the snooze")

    (tmp_path / "rows.csv").touch()

    worker.wait_for(lambda: worker.stdout == "imported rows.csv at attempt 1\n", "the import")


def test_scheduled_messages(start_python, gateway, vhost):
    page = DOCS / "guides/scheduled.md"
    [program] = shown_files(page)

    shop = start_python(program, TIME_TO_PAY="5")

    assert (shop.wait(), shop.stdout) == (0, "cancelled\n")
    assert vhost.take_one("expire").properties.message_id == "expire-8"
    await_empty_timers(vhost)
    assert ids_until_marker(vhost, "expire") == []
    lines = shell_blocks(page)[0].splitlines()
    _, count, listed, cancelled = [commands(gateway)(*shlex.split(line)[1:]) for line in lines]
    assert (count, cancelled) == ("1\n", "Cancelled expire-9\n")
    assert "expire-9" in listed


def test_follow_ups(start_python, gateway, vhost):
    [program] = shown_files(DOCS / "guides/follow-ups.md")
    worker = start_python(program)
    worker.wait_for(lambda: vhost.consumers("charge"), "it to subscribe")

    vhost.publish("charge", '{"order": 7}', message_id="order-7")

    assert json.loads(vhost.take_one("ship").body)["order"] == 7
    [review] = worker.wait_for(lambda: commands(gateway).json("scheduled"), "the review")
    assert review["routing_key"] == "ask-for-review"
