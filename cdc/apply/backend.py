"""What a folder of targets or consumers tells the rest. `cdc/backends.py` lists them.

Code is named as `module:name` in that folder, and imported when first needed. So a process loads only the
libraries of what it runs.
"""

from collections.abc import Sequence
from typing import NamedTuple

from cdc.config.declarations import ConsumerSpec
from cdc.config.settings import Section


class Kind(NamedTuple):
    """Something that users can declare."""

    section: str  # as in [view.NAME]
    key: str | None  # that tells it from the other kinds of that section, if there are any
    model: type[ConsumerSpec]
    builds: str  # gives a view's `Target` or a consumer's `Handler`. Any other section's runs until stopped.
    only_with: str | None = None  # a further key, by which it replaces an earlier kind with its `key`


class Backend(NamedTuple):
    package: str
    kinds: Sequence[Kind]
    settings: type[Section] | None = None
    checks: str | None = None  # gives the findings about its server, for a pipeline that uses it
    routes: str | None = None  # adds to the daemon's HTTP port
