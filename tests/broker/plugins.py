"""A consumer to watch queues through, and dead letters as the first release stored them."""

import json
from datetime import UTC, datetime, timedelta

import msgspec

QUORUM = {"x-queue-type": "quorum"}
# What the first release declared with `queue_type = "quorum"`.
RELEASED_QUORUM = QUORUM | {"x-delivery-limit": -1}
CLASSIC = {"x-queue-type": "classic"}


def add_consumer(project, source):
    """`act` waits while there is a file `down`, and then notes its keys. Returns a reader of those."""
    project.listeners(
        f"""
        from pathlib import Path
        from cdc import Retry, consumer

        @consumer({source})
        def act(keys):
            if Path("down").exists():
                raise Retry("it is down")
            with open("done", "a") as file:
                print(*keys, file=file)
        """,
        "plugin.py",
    )
    done = project.write("done", "")
    return lambda: done.read_text().split()


def letters(count, queue="keys"):
    """By id, oldest first. Each body is its letter's id."""
    start = datetime(2026, 1, 1, tzinfo=UTC)
    return {
        f"id{n}": msgspec.msgpack.encode(
            {
                "format": 1,
                "id": f"id{n}",
                "time": start + timedelta(seconds=n),
                "source": "act",
                "reason": "refused",
                "queue": queue,
                "body": f"id{n}".encode(),
            }
        )
        for n in range(count)
    }


def listed(project):
    result = project.cdc("dead", "list", "--json")
    assert result.returncode == 0, result.stderr
    return [json.loads(line)["id"] for line in result.stdout.splitlines()]
