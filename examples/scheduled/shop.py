import os

import ackgate.blocking

TIME_TO_PAY = float(os.getenv("TIME_TO_PAY", 30 * 60))

with ackgate.blocking.connect(os.getenv("ACKGATE_GATEWAY", "localhost:50051")) as client:
    client.declare_queue("expire")
    for order in (7, 8):
        client.publish(
            "expire", json={"order": order}, message_id=f"expire-{order}", delay=TIME_TO_PAY
        )

    # Order 7 has been paid.
    print(client.cancel_scheduled("expire", "expire-7"))
