"""The shop's consumers as real Spring AMQP listeners, each of which takes a `String`."""

from pathlib import Path

from tests.support.java_program import JavaProgram

VERSIONS = ("2.4.17", "4.2.1")


class SpringListeners(JavaProgram):
    """Declares the shop's queues and exchanges as Spring does, and reads `queues`."""

    def __init__(self, broker, *queues, version=VERSIONS[0]):
        source = Path(__file__).with_name("Listeners.java")
        super().__init__(source, [f"org.springframework.amqp:spring-rabbit:{version}"], broker.url, *queues)
        self._early = list(iter(self.read, "ready"))

    def take(self, count):
        """The next arguments that the listeners were called with, by queue."""
        calls = {}
        for _ in range(count):
            queue, _, argument = (self._early.pop(0) if self._early else self.read()).partition(" ")
            calls.setdefault(queue, []).append(argument)
        return calls
