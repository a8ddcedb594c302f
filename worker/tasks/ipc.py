"""Framing of messages between a worker and a task process: a 4-byte length, then a protobuf."""

import struct

from google.protobuf.message import Message

from minimr.util.units import MIB

HEADER = struct.Struct("<I")
# A completion is forwarded to the master, so with its log it must fit in one gRPC message.
MAX_REPORT_BYTES = 32 * MIB


def encode_message(message: Message) -> bytes:
    data = message.SerializeToString()
    return HEADER.pack(len(data)) + data
