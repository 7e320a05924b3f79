"""Runs ONNX convolutional networks in this process, on images of any size."""

from ._client.job import Result
from .errors import Error
from .files import infer
from .options import SessionOptions
from .session import InferenceSession, ModelMetadata, NodeArg, get_available_providers

__all__ = [
    "Error",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "Result",
    "SessionOptions",
    "get_available_providers",
    "infer",
]
