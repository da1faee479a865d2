"""`Publish` with `ordered` lets no message overtake one that must be sent again."""

import pytest
from grpc import StatusCode

from harness.api import outcomes, pb, publication
from harness.client import fails_with

CONFIRMED, NOT_SENT = pb.PUBLISH_OUTCOME_CONFIRMED, pb.PUBLISH_OUTCOME_NOT_SENT


def test_nothing_is_sent_after_a_refusal(vhost, client):
    full = vhost.declare("full", "classic", {"x-max-length": 1, "x-overflow": "reject-publish"})
    other = vhost.declare("other")

    published = client.publish(*map(publication, [full, full, other]), ordered=True)

    assert outcomes(published.results) == [CONFIRMED, pb.PUBLISH_OUTCOME_REFUSED, NOT_SENT]
    assert (published.all_confirmed, vhost.ready(other)) == (False, 0)


@pytest.mark.full
def test_a_call_that_runs_out_of_time_says_where_to_go_on(vhost, classic_queue, start_gateway):
    client = start_gateway(timers={"publish": "4s"}).client
    unsent = [publication(classic_queue, b"%d" % number) for number in range(3000)]

    while unsent:
        results = outcomes(client.publish(*unsent, ordered=True).results)
        sent = results.count(CONFIRMED)
        assert results == [CONFIRMED] * sent + [NOT_SENT] * (len(unsent) - sent)
        unsent = unsent[sent:]

    vhost.await_ready(classic_queue, 3000)


def test_a_bad_message_is_refused_before_any_is_sent(vhost, classic_queue, client):
    too_large = publication(classic_queue, headers={"note": {"string_value": "x" * 200_000}})

    with fails_with(StatusCode.INVALID_ARGUMENT, "publications[1]"):
        client.publish(publication(classic_queue), too_large, ordered=True)

    assert vhost.ready(classic_queue) == 0
