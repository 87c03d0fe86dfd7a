"""Plays rounds of write, wait, read while faults strike, then compares every view with MySQL.

A long run: python -m tests.faults.view_chaos --transport local --faults 1000 --rounds 10000 --seed 1
"""

import random
import shutil
import signal
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from itertools import count, takewhile
from pathlib import Path
from typing import NamedTuple

import click
import httpx
from pika.exceptions import ChannelClosedByBroker

from cdc.sandbox import MySQL, OpenSearch, RabbitMQ, Redis, free_port
from cdc.sandbox.server import accepts_connections
from tests.faults.chaos import freeze_link, judge
from tests.faults.rounds import ENTRY, SCHEMA, Stream, Writer, as_entries, differences, entries_sql
from tests.faults.targets import Cache, Index
from tests.support.broker import Broker
from tests.support.project import Project
from tests.support.proxy import Proxy
from tests.support.search import WITH_SNAPSHOTS
from tests.support.waiting import wait_until

# A killed server loses nothing by these: only a power cut would.
NO_SYNCS = ("--sync-binlog=0", "--innodb-flush-log-at-trx-commit=2", "--performance-schema=OFF")
NAMED_QUEUE = "item_ids"
RECOVERY_SECONDS = 120
WRITERS = {"cached": 6, "named": 6, "found": 16}  # a round with a search takes longer
# With no broker, capture is the leader and the workers are its standbys. What takes long is drawn seldom.
WEIGHTS = {
    "kill_capture": 12, "stop_capture": 6, "freeze_capture": 12, "reload_capture": 10,
    "kill_worker": 8, "stop_worker": 4, "freeze_worker": 12, "reload_worker": 8,
    "cut_mysql": 8, "cut_redis": 10, "cut_search": 10,
    "freeze_mysql_link": 8, "freeze_redis_link": 10, "freeze_search_link": 10,
    "lose_state": 3, "flush_redis": 10, "put_back_redis": 10, "restart_redis_from_dump": 6,
    "delete_index": 6, "restore_index": 6, "rotate": 8, "restart_mysql": 0.5, "crash_mysql": 0.5,
}  # fmt: skip
BROKER_WEIGHTS = {
    "cut_broker": 8, "freeze_broker_link": 10, "purge_queues": 4, "delete_queue": 3,
    "restart_broker": 0.5, "crash_broker": 0.5,
}  # fmt: skip
RECORDER = """
from cdc import consumer

@consumer(name="recorder", table="{database}.journal")
def record(changes):
    with open("journal.txt", "a") as file:
        file.write("".join(f"{{change.row['n']}}\\n" for change in changes))
"""


def weights_for(broker):
    return WEIGHTS | BROKER_WEIGHTS if broker else WEIGHTS


class Verdict(NamedTuple):
    early: list  # waits that returned before their commits showed
    stuck: list  # views for which no wait succeeded, though no fault struck
    different: dict  # by view, the entries that never came to equal MySQL
    consumer: dict  # how many changes it lost, invented or had out of order


PASSED = Verdict([], [], {}, {})


class Process:
    """One place for a daemon, which keeps its port across restarts."""

    def __init__(self, project, name, *arguments, **env):
        self.name, self.port = name, free_port()
        self._project, self._arguments = project, arguments
        self._env = env | {"CDC_HTTP__LISTEN": f"127.0.0.1:{self.port}"}
        self.daemon = None

    def start(self):
        self.daemon = self._project.start(*self._arguments, env=self._env, wait=False)

    def check(self):
        if not self.daemon.is_running():
            raise RuntimeError(f"{self.name} exited with {self.daemon.wait()}:\n{self.daemon.log[-8000:]}")

    def wait_until_up(self):
        """Before that, any signal ends it."""
        wait_until(lambda: self.check() or accepts_connections(self.port), RECOVERY_SECONDS)
        return self.daemon

    def captured_at(self):
        lines = [line for line in self.daemon.log.splitlines() if '"capturing"' in line]
        return lines[-1].partition('"timestamp"')[2] if lines else ""

    def kill(self):
        self.daemon.kill()
        self.start()

    def stop(self):
        assert self.wait_until_up().stop() == 0, self.daemon.log[-8000:]
        self.kill()

    def reload(self):
        self.wait_until_up().signal(signal.SIGHUP)


class ViewChaos:
    def __init__(self, project, mysql, redis_server, opensearch, broker, seed, say=lambda line: None):
        self.project, self.mysql, self.broker = project, mysql, broker
        self.choice, self.say = random.Random(seed), say
        self.faults, self.purged, self.excused = Counter(), 0, set()
        self.database = f"chaos_{project.name}"
        self._resources, self._done, self._tasks = ExitStack(), threading.Event(), []
        self._is_ahead = lambda view: False
        mysql.execute(f"CREATE DATABASE {self.database}; USE {self.database}; {SCHEMA}")
        self.cache, self.index = self._own(Cache(redis_server)), self._own(Index(opensearch, self.database))
        self.targets = {"cached": self.cache, "found": self.index} | ({"named": self.cache} if broker else {})
        self.http = self._own(httpx.Client(trust_env=False, verify=False, timeout=10))
        servers = {"mysql": mysql, "redis": redis_server, "elasticsearch": opensearch}
        servers |= {"rabbitmq": broker} if broker else {}
        self.links = {section: self._own(Proxy(server)) for section, server in servers.items()}
        project.use(**self.links)
        self._declare()
        self.processes = self._processes()
        self.stream = Stream(mysql, self.database)
        self.writers = [
            self._own(
                Writer(
                    number,
                    view,
                    self.targets[view],
                    mysql,
                    self.database,
                    self.stream,
                    self._ask,
                    random.Random(f"{seed} {number}"),
                )
            )
            for number, view in enumerate(
                Counter({view: WRITERS[view] for view in self.targets}).elements(), 1
            )
        ]

    def close(self):
        self.project.close()
        self._resources.close()

    def run(self, faults, rounds=0, pace=0):
        """Until the faults end and each view has had `rounds`. `pace` is the rounds wanted for each fault."""
        self._is_ahead = lambda view: self.rounds(view) > pace * (self.faults.total() + 1)
        self._start(self.processes)
        with ThreadPoolExecutor(len(self.writers) + 1) as threads:
            self._tasks = [threads.submit(self._play, writer) for writer in self.writers]
            self._tasks.append(threads.submit(self.stream.run, self._done))
            try:
                stuck = self._strike(faults) or self._recover()
                while not stuck and min(self.all_rounds().values()) < rounds:
                    stuck = self._recover()
            finally:
                self._done.set()
        self._check()
        early = [each for writer in self.writers for each in writer.early]
        return Verdict(early, stuck, self._final_differences(), {} if self.broker else self._consumer_harm())

    def rounds(self, view):
        return sum(len(writer.rounds) for writer in self.writers if writer.view == view)

    def all_rounds(self):
        return {view: self.rounds(view) for view in self.targets}

    def kill_capture(self):
        self._capture().kill()

    def stop_capture(self):
        self._capture().stop()

    def freeze_capture(self):
        self._freeze_process(self._capture())

    def reload_capture(self):
        self._capture().reload()

    def kill_worker(self):
        self._worker().kill()

    def stop_worker(self):
        self._worker().stop()

    def freeze_worker(self):
        self._freeze_process(self._worker())

    def reload_worker(self):
        self._worker().reload()

    def cut_mysql(self):
        self.links["mysql"].cut()

    def cut_redis(self):
        self.links["redis"].cut()

    def cut_search(self):
        self.links["elasticsearch"].cut()

    def cut_broker(self):
        self._broker_link().cut()

    def freeze_mysql_link(self):
        self._freeze_link(self.links["mysql"])

    def freeze_redis_link(self):
        self._freeze_link(self.links["redis"])

    def freeze_search_link(self):
        self._freeze_link(self.links["elasticsearch"])

    def freeze_broker_link(self):
        self._freeze_link(self._broker_link())

    def purge_queues(self):
        """A queue holds nothing to lose unless its workers are away."""
        self.links["workers"].cut(refuse=True)
        self._let_writes_pass(5)
        for queue in self._queues():
            with suppress(ChannelClosedByBroker), self.broker.channel() as channel:
                self.purged += channel.queue_purge(queue).method.message_count
        self.links["workers"].thaw()

    def delete_queue(self):
        self.broker.delete(self.choice.choice(self._queues()))

    def lose_state(self):
        capturers = self.processes[:1] if self.broker else self.processes
        for process in capturers:
            process.daemon.kill()
        had = max(self._recorded(), default=0)
        shutil.rmtree(self.project.path / "state")
        self._let_writes_pass()
        self._start(capturers)
        self.excused.update(range(had + 1, self.stream.begun + 1))

    def flush_redis(self):
        self.cache.flush()

    def put_back_redis(self):
        self.cache.put_back(self.choice)

    def restart_redis_from_dump(self):
        self.cache.restart_from_dump(self.choice)

    def delete_index(self):
        self.index.delete()

    def restore_index(self):
        self.index.restore(self.choice)

    def rotate(self):
        self.mysql.execute("FLUSH BINARY LOGS")

    def restart_mysql(self):
        self.mysql.stop()
        self.mysql.start()

    def crash_mysql(self):
        self.mysql.kill()
        self.mysql.start()

    def restart_broker(self):
        self.broker.server.stop()
        self.broker.server.start()

    def crash_broker(self):
        self.broker.server.kill()
        self.broker.server.start()

    def _own(self, resource):
        return self._resources.enter_context(closing(resource))

    def _declare(self):
        database = self.database
        query = ENTRY.format(columns="version, label", database=database)
        places = {
            "cached": 'redis = "cached:{id}"\nshape = "row"',
            "named": f'redis = "named:{{id}}"\nshape = "row"\nqueues = "{NAMED_QUEUE}"',
            "found": f'index = "{database}"\nsettings = {{ refresh_interval = -1, number_of_replicas = 0 }}',
        }
        for view in self.targets:
            source = f"""
                [view.{view}]
                table = "{database}.item"
                key = "id"
                join = {{ table = "{database}.shelf", column = "id", via = "shelf_id" }}
                query = "{query} WHERE i.id = :id"
            """
            self.project.listeners(source + places[view], view)
        if self.broker:
            listener = f'[listener.ids]\ntable = "{database}.item"\nqueue = "{NAMED_QUEUE}"\nbody = "{{id}}"'
            self.project.listeners(listener, "ids")
        else:
            self.project.listeners(RECORDER.format(database=database), "recorder.py")

    def _processes(self):
        if not self.broker:
            return [Process(self.project, f"daemon {number}") for number in (1, 2, 3)]
        link = self.links["workers"] = self._own(Proxy(self.broker))
        workers = [
            Process(self.project, f"worker {number}", "--only", "apply", CDC_RABBITMQ__URL=link.url)
            for number in (1, 2, 3)
        ]
        return [Process(self.project, "capture", "--only", "capture"), *workers]

    def _start(self, processes):
        """The first alone until it captures, as on a first day."""
        first, *others = processes
        first.start()
        first.daemon.wait_for_log('"capturing"', timeout=RECOVERY_SECONDS)
        for process in others:
            process.start()

    def _strike(self, faults):
        """Returns the views that are stuck. Half of the faults meet the repair of those before them."""
        if stuck := self._recover():
            return stuck
        self.cache.back_up()
        self.index.back_up()
        for fault in faults:
            self._check()
            if self.choice.random() < 0.5:
                self.cache.back_up()
            if self.choice.random() < 0.1:
                self.index.back_up()
            self._let_writes_pass(0, 3)
            self.say(f"{self.faults.total() + 1} {fault}, after the rounds {self.all_rounds()}")
            getattr(self, fault)()
            self.faults[fault] += 1
            if self.choice.random() < 0.5 and (stuck := self._recover()):
                return stuck
        return []

    def _recover(self):
        """Waits for a round in each view, and returns those that have none."""
        now = time.monotonic()

        def stuck():
            self._check()
            return sorted(
                self.targets.keys() - {each.view for each in self.writers if each.last_asked_at > now}
            )

        with suppress(AssertionError):
            wait_until(lambda: not stuck(), RECOVERY_SECONDS)
        return stuck()

    def _check(self):
        for process in self.processes:
            process.check()
        for task in self._tasks:
            if task.done():
                task.result()

    def _play(self, writer):
        while not self._done.wait(0.5 if self._is_ahead(writer.view) else 0):
            known = len(writer.early)
            writer.play_round(self._done)
            for early in writer.early[known:]:
                self.say(str(early))

    def _ask(self, view, choice):
        if choice.random() < 0.003:
            waited = self.project.cdc("wait", view, "--timeout", "3s")
            if waited.returncode and "Waited 3s" not in waited.stderr:
                raise RuntimeError(f"`cdc wait` exited with {waited.returncode}:\n{waited.stderr}")
            return waited.returncode == 0 and "cdc wait"
        process = choice.choice(self.processes)
        try:
            reply = self.http.get(f"http://127.0.0.1:{process.port}/wait?view={view}&timeout=2s")
        except httpx.TransportError:
            return None
        if reply.status_code not in (200, 504):
            raise RuntimeError(f"{process.name} answered {reply.status_code}: {reply.text}")
        return reply.is_success and process.name

    def _final_differences(self):
        """No wait is made here, as one would have the workers look at their targets."""

        def different():
            expected = as_entries(self.mysql.execute(entries_sql(self.database)))
            self.index.client.post(f"/{self.index.name}/_refresh")
            found = {view: differences(expected, target.read(view)) for view, target in self.targets.items()}
            return {view: wrong for view, wrong in found.items() if wrong}

        with suppress(AssertionError):
            wait_until(lambda: not different())
        return different()

    def _consumer_harm(self):
        self.mysql.execute(f"INSERT INTO {self.database}.journal VALUES ({(last := self.stream.begun + 1)})")
        with suppress(AssertionError):
            wait_until(lambda: last in self._recorded())
        received = self._recorded()
        self.excused -= set(received)
        committed = [n for (n,) in self.mysql.execute(f"SELECT n FROM {self.database}.journal")]
        verdict = judge([n for n in committed if n not in self.excused], received)
        self.say(f"The consumer: {verdict}. {len(self.excused)} more went with the state.")
        return {
            harm: number
            for harm in ("lost", "invented", "out_of_order")
            if (number := getattr(verdict, harm))
        }

    def _recorded(self):
        file = self.project.path / "journal.txt"
        return list(map(int, file.read_text().split())) if file.exists() else []

    def _capture(self):
        return self.processes[0] if self.broker else max(self.processes, key=Process.captured_at)

    def _worker(self):
        capture = self._capture()
        return self.choice.choice([each for each in self.processes if each is not capture])

    def _broker_link(self):
        return self.links[self.choice.choice(["rabbitmq", "workers"])]

    def _queues(self):
        own = [f"cdc.{self.project.name}.{view}" for view in self.targets]
        return [NAMED_QUEUE, *own, *(f"{queue}.repair" for queue in own)]

    def _freeze_process(self, process):
        process.daemon.freeze()
        self._let_writes_pass()
        process.daemon.thaw()

    def _freeze_link(self, link):
        freeze_link(link, self.choice, self._let_writes_pass)

    def _let_writes_pass(self, least=1, most=10):
        goal = self.stream.committed + self.choice.randint(least, most)
        wait_until(lambda: self.stream.committed >= goal)


@click.command()
@click.option("--transport", type=click.Choice(["local", "rabbitmq"]), default="local")
@click.option("--faults", default=1000, help="At least so many.")
@click.option("--rounds", default=10_000, help="At least so many for each view.")
@click.option("--seed", default=1)
@click.option("--minutes", default=float("inf"), help="Strike no more after this long, whatever the counts.")
@click.option("--folder", type=click.Path(path_type=Path), help="A new folder that keeps the daemons' logs.")
def main(transport, faults, rounds, seed, minutes, folder):
    def say(line):
        click.echo(f"{time.strftime('%X', time.gmtime())} {line}", err=True)

    def is_unfinished(_):
        is_short = chaos.faults.total() < faults or min(chaos.all_rounds().values()) < rounds
        return is_short and time.monotonic() < deadline

    deadline, choice = time.monotonic() + 60 * minutes, random.Random(seed)
    with ExitStack() as stack:
        servers = [
            stack.enter_context(each)
            for each in (MySQL("mysql-8.4", *NO_SYNCS), Redis(), OpenSearch(*WITH_SNAPSHOTS))
        ]
        broker = Broker(stack.enter_context(RabbitMQ())) if transport == "rabbitmq" else None
        project = Project(folder or Path(stack.enter_context(tempfile.TemporaryDirectory())))
        chaos = stack.enter_context(closing(ViewChaos(project, *servers, broker, seed, say)))
        weights = weights_for(broker)
        drawn = (choice.choices(list(weights), list(weights.values()))[0] for _ in count())
        try:
            verdict = chaos.run(takewhile(is_unfinished, drawn), pace=rounds / max(faults, 1))
        finally:
            click.echo(summary(chaos))
    click.echo(verdict)
    raise SystemExit(verdict != PASSED)


def summary(chaos):
    rounds = [each for writer in chaos.writers for each in writer.rounds]
    lines = {
        f"{chaos.faults.total()} faults": dict(chaos.faults.most_common()),
        "Rounds by view": chaos.all_rounds(),
        "Rounds by write": dict(Counter(write for write, _ in rounds)),
        "Rounds by who was asked": dict(Counter(asked for _, asked in rounds)),
        "Waits that were made again": sum(writer.retries for writer in chaos.writers),
        "Messages purged": chaos.purged,
    }
    return "\n".join(f"{title}: {figures}" for title, figures in lines.items())


if __name__ == "__main__":
    main()
