"""JSON columns. The decoder leaves each document as it is stored, and `print_documents` makes it text.

Python takes a microsecond for each value of a document, and NumPy as long for each operation on all the
values of many. So documents are printed a batch at a time.
"""

from collections.abc import Iterable
from typing import Any

from cdc.binlog.rows.json.patch import Patch


def print_documents(places: Iterable[tuple[dict[str, Any], str]], server_version: tuple[int, ...]) -> None:
    """Each place is a row and a column. Raises one of `DAMAGE`, and then has changed no row."""
    stored = [(row, name, value) for row, name in places if (value := row.get(name)) is not None]
    if not stored:
        return
    from cdc.binlog.rows.json.text import texts  # NumPy takes 13 MB, which most pipelines are spared

    # An update that leaves a document alone logs it twice.
    documents = list(
        {part: None for *_, value in stored for part in (value.parts if type(value) is Patch else (value,))}
    )
    text_of = dict(zip(documents, texts(documents, server_version), strict=True))
    printed = [value.applied(text_of) if type(value) is Patch else text_of[value] for *_, value in stored]
    for (row, name, _), text in zip(stored, printed, strict=True):
        row[name] = text
