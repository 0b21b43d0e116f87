"""Streams an exec and prints what came back as JSON.

usage: exec_client.py DESCRIPTOR_SET SOCKET WORKSPACE ARGV...
"""

import json
import sys
from pathlib import Path

import grpc
from google.protobuf import descriptor_pb2, message_factory

descriptors, socket, workspace, *argv = sys.argv[1:]
types = message_factory.GetMessages(descriptor_pb2.FileDescriptorSet.FromString(Path(descriptors).read_bytes()).file)
ExecRequest, ExecEvent = types["cordon.v1.ExecRequest"], types["cordon.v1.ExecEvent"]
output = {"stdout": b"", "stderr": b""}

with grpc.insecure_channel(f"unix:{socket}", options=[("grpc.enable_http_proxy", 0)]) as channel:
    call = channel.unary_stream("/cordon.v1.ExecService/Exec", ExecRequest.SerializeToString, ExecEvent.FromString)
    try:
        for event in call(ExecRequest(workspace=workspace, argv=argv)):
            kind = event.WhichOneof("event")
            if kind in output:
                output[kind] += getattr(event, kind).data
        result = {name: data.decode() for name, data in output.items()} | {"exit": event.exit.exit.code}
    except grpc.RpcError as error:
        result = {"refused": dict(error.trailing_metadata())["cordon-code"]}

json.dump(result, sys.stdout)
