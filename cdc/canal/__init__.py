"""Canal's TCP protocol, served from a queue: a client's ack is the broker's ack."""

from cdc.apply.backend import Backend, Kind
from cdc.canal.spec import CanalSpec

BACKEND = Backend(__name__, [Kind("canal", None, CanalSpec, "port:serve")])
