"""The messages of the ordered queue. An ID is `account-KEY/NUMBER/ENDING`."""

import random
from collections import Counter

# How a worker finishes a message, and how many in a thousand end that way.
ENDINGS = {"ack": 990, "reject": 5, "discard": 5}


def message_ids(count: int, accounts: int, seed: int) -> list[str]:
    """Accounts are drawn at random, so that some have several messages close together."""
    rng = random.Random(seed)
    numbers: Counter[int] = Counter()
    ids = []
    for ending in rng.choices(list(ENDINGS), list(ENDINGS.values()), k=count):
        account = rng.randrange(accounts)
        numbers[account] += 1
        ids.append(f"account-{account}/{numbers[account]}/{ending}")
    return ids


def account_of(message_id: str) -> str:
    return message_id.partition("/")[0]


def ending_of(message_id: str) -> str:
    return message_id.rpartition("/")[2]
