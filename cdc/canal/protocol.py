"""The messages of protocol.proto, and the numbers in their `type` fields.

`make proto` compiles it to a descriptor set. Unlike generated code, that is tied to no release of protobuf.
"""

from enum import IntEnum
from pathlib import Path
from typing import Any

from google.protobuf.descriptor_pb2 import FileDescriptorSet
from google.protobuf.message_factory import GetMessages

DESCRIPTORS = Path(__file__).with_name("protocol.binpb")

_CLASSES: dict[str, Any] = GetMessages(FileDescriptorSet.FromString(DESCRIPTORS.read_bytes()).file)
Packet = _CLASSES["canal.Packet"]
Handshake = _CLASSES["canal.Handshake"]
ClientAuth = _CLASSES["canal.ClientAuth"]
Ack = _CLASSES["canal.Ack"]
Sub = _CLASSES["canal.Sub"]
Get = _CLASSES["canal.Get"]
Settle = _CLASSES["canal.Settle"]
Messages = _CLASSES["canal.Messages"]
Entry = _CLASSES["canal.Entry"]
RowData = _CLASSES["canal.RowData"]
RowChange = _CLASSES["canal.RowChange"]
Boundary = _CLASSES["canal.Boundary"]


class PacketType(IntEnum):
    HANDSHAKE = 1
    AUTHENTICATION = 2
    ACK = 3
    SUBSCRIPTION = 4
    UNSUBSCRIPTION = 5
    GET = 6
    MESSAGES = 7
    CLIENT_ACK = 8
    CLIENT_ROLLBACK = 12


class EntryType(IntEnum):
    BEGIN = 1
    ROWS = 2
    END = 3


EVENT_TYPES = {
    "INSERT": 1, "UPDATE": 2, "DELETE": 3, "CREATE": 4, "ALTER": 5, "ERASE": 6, "QUERY": 7, "TRUNCATE": 8,
    "RENAME": 9,
}  # fmt: skip
