"""Writes numbered transactions while faults strike, then counts what was lost, invented and repeated.

A long run: python -m tests.faults.chaos --faults 1000 --seed 1
"""

import random
import tempfile
import threading
from collections import Counter
from contextlib import ExitStack, closing, suppress
from itertools import count, pairwise
from pathlib import Path
from typing import NamedTuple

import click
import pymysql

from cdc.sandbox import MySQL, RabbitMQ
from tests.support.broker import Broker
from tests.support.project import Project
from tests.support.proxy import Proxy
from tests.support.waiting import wait_until

LAST = 2**31 - 1
MOST_TRANSACTIONS = 500_000
# A restart takes seconds, so it is drawn less often.
WEIGHTS = {
    "kill_daemon": 24, "stop_daemon": 6, "freeze_daemon": 6, "cut_mysql": 16, "cut_broker": 16,
    "freeze_mysql_link": 8, "freeze_broker_link": 10, "kill_before_confirms": 10, "rotate": 2,
    "restart_broker": 1, "restart_mysql": 1, "crash_mysql": 1,
}  # fmt: skip


class Verdict(NamedTuple):
    committed: int
    lost: int
    invented: int
    out_of_order: int
    repeats: int


def freeze_link(link, choice, meanwhile):
    """In one direction or both. Half of the time what it has held back is lost."""
    link.freeze(choice.choice(["up", "down", None]))
    meanwhile()
    if choice.random() < 0.5:
        link.cut()
    link.thaw()


def judge(committed, received):
    firsts, expected = list(dict.fromkeys(received)), set(committed)
    return Verdict(
        committed=len(committed),
        lost=len(expected - set(firsts)),
        invented=len(set(firsts) - expected),
        out_of_order=sum(later < earlier for earlier, later in pairwise(firsts)),
        repeats=len(received) - len(firsts),
    )


class Chaos:
    """Each fault strikes once messages flow again, so that there is always work in flight to lose."""

    def __init__(self, project, mysql, broker, seed):
        self.project, self.mysql, self.broker = project, mysql, broker
        self.choice, self.seed = random.Random(seed), seed
        self.mysql_link = Proxy(mysql)
        self.table = f"chaos_{project.name}.numbers"
        self.written = 0
        self._done = threading.Event()
        mysql.execute(f"CREATE DATABASE chaos_{project.name}; CREATE TABLE {self.table} (n INT PRIMARY KEY)")
        project.use(mysql=self.mysql_link)
        self.broker_link = self.set_up()
        self.daemon = project.start()

    def set_up(self):
        """Declares where the numbers go, and returns the link that leads there."""
        self.project.use(rabbitmq=(link := Proxy(self.broker)))
        self.project.listeners(
            f'[listener.numbers]\ntable = "{self.table}"\nqueue = "numbers"\nbody = "{{n}}"'
        )
        return link

    def statements(self, number):
        return [f"INSERT INTO {self.table} VALUES ({number})"]

    def depth(self):
        return self.broker.depth("numbers")

    def verdict(self, committed):
        received = []

        def has_last():
            received.extend(int(message.body) for message in self.broker.drain("numbers"))
            return LAST in received

        wait_until(has_last, timeout=600)
        return judge(committed, received)

    def run(self, faults):
        writer = threading.Thread(target=self._write)
        writer.start()
        try:
            for fault in faults:
                [depth] = wait_until(lambda: [self.depth()])
                wait_until(lambda depth=depth: self._flows_past(depth), timeout=120)
                getattr(self, fault)()
        finally:
            self._done.set()
            writer.join()
        self.mysql.execute(";".join(self.statements(LAST)))
        return self.verdict([n for (n,) in self.mysql.execute(f"SELECT n FROM {self.table}")])

    def close(self):
        self.mysql_link.close()
        self.broker_link.close()

    def kill_daemon(self):
        self.daemon.kill()
        self.daemon = self.project.start(wait=False)

    def stop_daemon(self):
        assert self.daemon.stop() == 0, self.daemon.log
        self.daemon = self.project.start(wait=False)

    def freeze_daemon(self):
        self.daemon.freeze()
        self._let_writes_pass()
        self.daemon.thaw()

    def cut_mysql(self):
        self.mysql_link.cut()

    def cut_broker(self):
        self.broker_link.cut()

    def freeze_mysql_link(self):
        self._freeze(self.mysql_link)

    def freeze_broker_link(self):
        self._freeze(self.broker_link)

    def kill_before_confirms(self):
        self.broker_link.freeze()
        self._let_writes_pass(100)
        self.daemon.kill()
        self.broker_link.cut()
        self.broker_link.thaw()
        self.daemon = self.project.start(wait=False)

    def rotate(self):
        self.mysql.execute("FLUSH BINARY LOGS")

    def restart_broker(self):
        self.broker.server.stop()
        self.broker.server.start()

    def restart_mysql(self):
        self.mysql.stop()
        self.mysql.start()

    def crash_mysql(self):
        self.mysql.kill()
        self.mysql.start()

    def _freeze(self, link):
        freeze_link(link, self.choice, self._let_writes_pass)

    def _flows_past(self, depth):
        if not self.daemon.is_running():
            raise RuntimeError(f"The daemon exited:\n{self.daemon.log}")
        return self.depth() > depth

    def _let_writes_pass(self, least=1):
        goal = self.written + least + self.choice.randrange(60)
        wait_until(lambda: self.written >= goal)

    def _write(self):
        numbers, choice = count(1), random.Random(self.seed)
        while not self._done.wait(0.05):
            # What a crash leaves in doubt is settled at the end, by what the table holds.
            with suppress(pymysql.Error), self.mysql.connect(autocommit=False) as connection:
                while self.written < MOST_TRANSACTIONS and not self._done.wait(0.003):
                    for _ in range(choice.choice([1, 1, 1, 3])):
                        for sql in self.statements(next(numbers)):
                            connection.query(sql)
                    connection.query("ROLLBACK" if choice.random() < 0.05 else "COMMIT")
                    self.written += 1


@click.command()
@click.option("--faults", default=1000)
@click.option("--seed", default=1)
def main(faults, seed):
    drawn = random.Random(seed).choices(list(WEIGHTS), list(WEIGHTS.values()), k=faults)
    with ExitStack() as stack:
        mysql, rabbitmq = stack.enter_context(MySQL()), stack.enter_context(RabbitMQ())
        project = stack.enter_context(
            closing(Project(Path(stack.enter_context(tempfile.TemporaryDirectory()))))
        )
        verdict = stack.enter_context(closing(Chaos(project, mysql, Broker(rabbitmq), seed))).run(drawn)
    click.echo(f"{dict(Counter(drawn))}\n{verdict}")
    raise SystemExit(bool(verdict.lost or verdict.invented or verdict.out_of_order))


if __name__ == "__main__":
    main()
