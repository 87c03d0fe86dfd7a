"""Consumers written in Python."""

from cdc.apply.backend import Backend, Kind
from cdc.apply.python.spec import PythonConsumerSpec

BACKEND = Backend(__name__, [Kind("plugin", None, PythonConsumerSpec, "handler:PythonHandler")])
