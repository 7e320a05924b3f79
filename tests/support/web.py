"""HTTP as its clients speak it, and as they get it wrong."""

import http.client
import json
import socket
from urllib.parse import urlsplit

import requests


def call(server, method, path, **options):
    with requests.Session() as session:
        session.trust_env = False
        return session.request(method, server.http_url + path, timeout=120, **options)


def assert_error(reply, status, *phrases):
    assert (reply.status_code, reply.headers["Content-Type"]) == (status, "application/json")
    for phrase in phrases:
        assert phrase in reply.json()["error"]


def address(server):
    return urlsplit(server.http_url).netloc


def connect(server, first_bytes=b""):
    parts = urlsplit(server.http_url)
    connection = socket.create_connection((parts.hostname, parts.port), timeout=60)
    connection.sendall(first_bytes)
    return connection


def head(method, path, **headers):
    lines = [f"{name.replace('_', '-')}: {value}" for name, value in headers.items()]
    return "\r\n".join([f"{method} {path} HTTP/1.1", "Host: localhost", *lines, "", ""]).encode()


def read_reply(connection):
    """The status and the JSON."""
    reply = http.client.HTTPResponse(connection)
    reply.begin()
    return reply.status, json.loads(reply.read())


def json_request(x, **fields):
    given = {"name": "x", "datatype": "FP32", "shape": list(x.shape), "data": x.tolist()}
    return {"inputs": [given], **fields}
