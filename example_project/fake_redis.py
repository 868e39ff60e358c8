"""Serves a stand-in for Redis on the given port, for a demo on a machine that has none."""

import socket
import sys

from fakeredis import TcpFakeServer
from fakeredis.model import ClientInfo


def describe_client(info: ClientInfo) -> bytes:
    # The original writes addresses with a space in them, which older redis-py can't parse.
    return " ".join(f"{key}={value}".replace(" ", "") for key, value in info.items()).encode()


if __name__ == "__main__":
    ClientInfo.as_bytes = describe_client  # type: ignore[method-assign,assignment]
    # Each connection wakes this often. At the default of 0.01 they keep a fifth of a core busy.
    vars(sys.modules[TcpFakeServer.__module__])["_POLL_INTERVAL"] = 0.05
    with TcpFakeServer(("127.0.0.1", int(sys.argv[1]))) as server:
        # It writes each reply of a pipeline separately, which Nagle's algorithm would delay.
        server.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        server.serve_forever()
