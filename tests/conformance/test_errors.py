"""Errors that are raised rather than retried, tokens and TLS."""

import hashlib
from pathlib import Path

from cryptography.hazmat.primitives import serialization

from harness.certificates import Certificates


def test_a_missing_or_misnamed_queue_is_an_error(worker):
    missing = worker.error_of("consume", queue="nowhere")
    assert missing["code"] == "NOT_FOUND"
    assert "nowhere" in missing["text"]

    assert worker.error_of("lease", queue="nowhere")["code"] == "NOT_FOUND"
    assert worker.error_of("consume", queue="q" * 256)["code"] == "INVALID_ARGUMENT"


def test_a_consumer_can_wait_for_its_queue_and_ends_without_it(worker, vhost):
    worker.consume("later", wait_for_queue=True)
    worker.await_log("later")
    vhost.fill(vhost.declare("later"), 1)
    worker.complete(worker.take_one())
    worker.stop_consuming()

    worker.consume("later")
    vhost.fill("later", ["second"])
    worker.complete(worker.take_one())
    vhost.channel.queue_delete("later")

    assert worker.await_end()["code"] == "NOT_FOUND"


def test_access_errors_are_raised(start_driver, language, start_gateway, vhost, queue):
    digest = hashlib.sha256(b"right-token").hexdigest()
    gateway = start_gateway(clients=[{"name": "shop", "token_sha256": digest, "consume": [queue]}])
    vhost.fill(queue, 1)
    publish = {"messages": [{"routing_key": queue}]}

    stranger = start_driver(language).connect(gateway, token="wrong-token")
    assert stranger.error_of("consume", queue=queue)["code"] == "UNAUTHENTICATED"
    assert stranger.error_of("publish", **publish)["code"] == "UNAUTHENTICATED"
    assert "wrong-token" not in stranger.stdout + stranger.stderr

    shop = start_driver(language).connect(gateway, token="right-token")
    assert shop.error_of("consume", queue="payroll")["code"] == "PERMISSION_DENIED"
    assert shop.error_of("publish", **publish)["code"] == "PERMISSION_DENIED"
    shop.consume(queue)
    shop.complete(shop.take_one())


def rewrite_as_pkcs8(key_file):
    """The one format that every language reads."""
    key = serialization.load_pem_private_key(key_file.read_bytes(), None)
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    key_file.write_bytes(key.private_bytes(*form, serialization.NoEncryption()))


def test_tls_checks_both_ends(start_driver, language, start_gateway, new_directory, vhost, queue):
    server, client = Certificates(new_directory("server")), Certificates(new_directory("client"))
    gateway = start_gateway(tls=server.for_gateway() | {"client_ca_file": client.ca_file})
    rewrite_as_pkcs8(Path(client.key_file))
    identity = {"cert_file": client.cert_file, "key_file": client.key_file}
    vhost.fill(queue, 1)

    doubter = start_driver(language)
    doubter.connect(gateway, timeout=1, tls={"ca_file": client.ca_file, **identity})
    assert doubter.error_of("lease", queue=queue)["code"] in ("UNAVAILABLE", "DEADLINE_EXCEEDED")

    worker = start_driver(language).connect(gateway, tls={"ca_file": server.ca_file, **identity})
    worker.consume(queue)
    worker.complete(worker.take_one())
