"""The LargeImage service's messages, for tests that send them one by one."""

from contextlib import contextmanager

import grpc
from convserve_client.messages import METHOD, InferRequest, InferResponse


@contextmanager
def call(server, messages):
    with grpc.insecure_channel(server.url) as channel:
        infer = channel.stream_stream(
            METHOD, InferRequest.SerializeToString, InferResponse.FromString
        )
        yield infer(iter(messages))


def start(name="same", shape=(1, 3, 4, 4), datatype="FP32"):
    tensor = {"datatype": datatype, "shape": shape}
    return InferRequest(start={"model_name": name, "inputs": [{"name": "x", "tensor": tensor}]})


def chunk(offset, length, index=0):
    return InferRequest(chunk={"index": index, "offset": offset, "data": bytes(length)})
