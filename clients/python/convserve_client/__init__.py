"""A client for convserve's LargeImage service: arrays, memory maps and files of any size."""

from .client import Client, ServerError
from .job import Result

__all__ = ["Client", "Result", "ServerError"]
