"""Seconds as the API's durations."""

from google.protobuf.duration_pb2 import Duration

DAY = 24 * 60 * 60


def duration(seconds: float | None) -> Duration | None:
    if seconds is None:
        return None
    result = Duration()
    result.FromNanoseconds(round(seconds * 1e9))
    return result
