"""Redis as a target. `spec` is light; the other modules import the client library."""

from cdc.apply.backend import Backend, Kind
from cdc.apply.redis.spec import DeleteConsumerSpec, PublishConsumerSpec, RedisSettings, RedisViewSpec

BACKEND = Backend(
    __name__,
    [
        Kind("view", "redis", RedisViewSpec, "collection:open_target"),
        Kind("consumer", "delete", DeleteConsumerSpec, "handlers:deleter"),
        Kind("consumer", "publish", PublishConsumerSpec, "handlers:Announcer"),
    ],
    RedisSettings,
    checks="checks:check_redis",
    routes="route:add_view_route",
)
