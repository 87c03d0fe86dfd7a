"""The compiled form of protocol.proto, which is checked in so that users need no compiler."""

import subprocess
import sys

from google.protobuf.descriptor_pb2 import FileDescriptorSet

from cdc.canal.protocol import DESCRIPTORS


def test_the_descriptor_set_is_current(tmp_path):
    fresh = tmp_path / "fresh.binpb"
    options = [f"--proto_path={DESCRIPTORS.parent}", f"--descriptor_set_out={fresh}"]
    subprocess.run([sys.executable, "-m", "grpc_tools.protoc", *options, "protocol.proto"], check=True)
    compiled, checked_in = (FileDescriptorSet.FromString(file.read_bytes()) for file in (fresh, DESCRIPTORS))
    assert compiled == checked_in, "Run `make proto`."
