"""From rows events to the values that `SELECT` returns. Pure functions: nothing here touches a socket."""

from cdc.binlog.rows.decoder import ENDED, RowDecoder
from cdc.binlog.rows.json import print_documents
from cdc.binlog.rows.selected import select_expression, selected_value
from cdc.binlog.rows.stepwise import DAMAGE

__all__ = ["DAMAGE", "ENDED", "RowDecoder", "print_documents", "select_expression", "selected_value"]
