"""A client for convserve's LargeImage service: arrays, memory maps and files of any size."""

from .client import Client, Result, ServerError

__all__ = ["Client", "Result", "ServerError"]
