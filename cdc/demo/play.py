"""Runs the demo from the first server to the last."""

import shlex
import signal
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

from cdc.demo.narrator import Narrator
from cdc.demo.scenes import SCENES
from cdc.demo.stage import Stage
from cdc.errors import CdcError


def play(keep: bool) -> None:
    tell = Narrator()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    tell.heading("A day of an online shop, on real servers")
    tell.say("The shop writes only to MySQL. cdc reads the binlog and keeps Redis and search in step.")
    with ExitStack() as cleanup:
        stage = Stage(tell, cleanup)
        try:
            for scene in SCENES:
                scene(stage)
        except CdcError:
            if stage.log_file.exists():
                tell.heading("The daemon's log")
                tell.say(stage.log_file.read_text(encoding="utf-8")[-4000:], "dim")
            raise
        tell.heading(f"All {tell.checks} checks passed.")
        if keep:
            _leave_running(stage)
    tell.say("The servers are stopped and their data is deleted.")
    tell.say("Next: `cdc demo --keep` to try things yourself, or `cdc init` for your own servers.")


def _leave_running(stage: Stage) -> None:
    program = shlex.quote(str(Path(sys.executable).with_name("cdc")))
    edges = "  ".join(f"{each.url}/ad_read?position=web_index_lb" for each in stage.edges)
    with suppress(KeyboardInterrupt):
        stage.tell.say(f"""
            Status page  http://{stage.listen}/
            MySQL        mysql -h {stage.mysql.host} -P {stage.mysql.port} -u root
            RabbitMQ     {stage.rabbitmq.management_url} (guest, guest)
            Redis        redis-cli -p {stage.redis_server.port}
            Search       {stage.opensearch.url}/skuinfo/_search
            Edges        {edges or "none: nginx with Lua is not installed"}
            Changes      cd {stage.folder} && {program} tail

            All of it stays up until you press Ctrl-C.
        """)
        signal.pause()
