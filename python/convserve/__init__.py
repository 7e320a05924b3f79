"""Runs ONNX convolutional networks in this process, on images of any size."""

from ._client.job import Result
from .errors import Error
from .files import infer
from .options import GraphOptimizationLevel, SessionOptions
from .session import InferenceSession, ModelMetadata, NodeArg, get_available_providers, get_device

__all__ = [
    "Error",
    "GraphOptimizationLevel",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "Result",
    "SessionOptions",
    "get_available_providers",
    "get_device",
    "infer",
]
