"""A folder of pages as a target. `spec` is light; the other modules import the template library."""

from cdc.apply.backend import Backend, Kind
from cdc.apply.files.spec import FileViewSpec

BACKEND = Backend(__name__, [Kind("view", "file", FileViewSpec, "target:FileTarget")])
