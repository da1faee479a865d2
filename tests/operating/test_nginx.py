"""The manual's nginx block, run by nginx."""

import os
import re

import pytest

from harness.api import OK, pb, publication
from harness.certificates import Certificates
from harness.checks import assert_nothing_ahead
from harness.process import LOOPBACK, ROOT, Process, free_port, is_listening, tool
from harness.stream import StreamEnded
from harness.waiting import WAIT_TIMEOUT, eventually

BLOCK = re.search(r"```nginx\n(.*?)```", (ROOT / "docs/deployment.md").read_text(), re.DOTALL)[1]
FOLDERS = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]


@pytest.fixture
def behind_nginx(start_gateway, own, new_directory):
    """Returns a client of two gateways, through nginx. Keywords replace directives' values."""
    gateways = [start_gateway(), start_gateway()]
    certificates = Certificates(new_directory("certificates"))

    def start(**directives):
        port, directory = free_port(), new_directory("nginx")
        block = BLOCK
        for name, value in directives.items():
            block = re.sub(f"{name} .*?;", f"{name} {value};", block)
        for written, real in {
            "ackgate-1:50051": gateways[0].address,
            "ackgate-2:50051": gateways[1].address,
            "listen 443": f"listen {LOOPBACK}:{port}",
            "/etc/nginx/tls.crt": certificates.cert_file,
            "/etc/nginx/tls.key": certificates.key_file,
        }.items():
            assert written in block
            block = block.replace(written, real)
        command = [tool("nginx"), "-p", directory, "-c", directory / "nginx.conf", "-e", "stderr"]
        nginx = Process("nginx", command, directory)
        folders = "".join(f"{name}_temp_path {name};" for name in FOLDERS)
        # Started as root, it looks for a group that not every system has.
        user = "user root;" if os.geteuid() == 0 else ""
        (directory / "nginx.conf").write_text(
            f"{user} daemon off; master_process off; pid nginx.pid; events {{}}\n"
            f"http {{ access_log off; {folders}\n{block}\n}}"
        )
        own(nginx).wait_for(lambda: is_listening(port), "its port")
        return gateways[0].connect(f"{LOOPBACK}:{port}", credentials=certificates.credentials())

    return start


def send_acks(stream, delivery, size):
    """Repeating the ack of a keyed lease is OK."""
    for _ in range(size // (1000 * len(delivery.lease_id)) + 1):
        assert set(stream.ack(*[delivery] * 1000)) == {OK}


def test_a_stream_outlives_a_megabyte_of_acks(vhost, orders, behind_nginx):
    client, payments = behind_nginx(), vhost.declare("payments")
    waiting = client.stub.Lease.future(pb.LeaseRequest(queue=payments, wait={"seconds": 60}))
    stream = client.subscribe(orders)
    assert client.publish(publication(orders, bytes(2 << 20))).all_confirmed

    send_acks(stream, stream.take_one(), 3 << 19)

    assert_nothing_ahead(vhost, stream, orders)
    eventually(lambda: vhost.consumers(payments), "the call to wait")
    vhost.fill(payments, 1)
    assert client.ack(payments, *waiting.result(WAIT_TIMEOUT).deliveries) == [OK]


def test_with_the_default_size_limit_it_does_not(vhost, orders, behind_nginx):
    stream = behind_nginx(client_max_body_size="1m").subscribe(orders)
    vhost.fill(orders, 1)
    delivery = stream.take_one()

    with pytest.raises(StreamEnded):
        send_acks(stream, delivery, 3 << 19)


@pytest.mark.full
def test_a_quiet_stream_and_the_longest_wait_outlast_a_minute(vhost, orders, behind_nginx):
    client, payments = behind_nginx(), vhost.declare("payments")
    kept = client.subscribe(orders)
    cut = behind_nginx(client_body_timeout="2s").subscribe(vhost.declare("invoices"))

    assert client.lease(payments, wait=60) == []

    cut.end()
    assert_nothing_ahead(vhost, kept, orders)
