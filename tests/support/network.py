"""A link to one of the tests' own servers, which can pause or go silent."""

import selectors
import socket
import threading
from contextlib import suppress

from tests.support.servers import HOST


class Link:
    """Passes bytes between its `port` and a server's. Whatever it holds back stays in order."""

    def __init__(self, server_port):
        self.server_port = server_port
        self._listener = socket.create_server((HOST, 0))
        self.port = self._listener.getsockname()[1]
        self._peers = {}
        self._silent = set()
        self._flowing = threading.Event()
        self._flowing.set()
        self._is_closed = False
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        self._is_closed = True
        self.resume()
        self._thread.join()
        for each in (self._listener, *self._peers, *self._silent):
            each.close()

    def pause(self):
        self._flowing.clear()

    def resume(self):
        """End a pause. The connections that went silent stay so."""
        self._flowing.set()

    def silence_open_connections(self):
        """Pass nothing more on them, not even a close, as a firewall that forgot them does.

        Return a function that ends them, as TCP's own timeouts do at last.
        """
        silenced = list(self._peers)
        self._silent.update(silenced)

        def time_out():
            for each in silenced:
                self._peers.pop(each, None)
                with suppress(OSError):
                    each.shutdown(socket.SHUT_RDWR)

        return time_out

    def _serve(self):
        with selectors.DefaultSelector() as selector:
            selector.register(self._listener, selectors.EVENT_READ)
            while not self._is_closed:
                for key, _ in selector.select(0.05):
                    self._flowing.wait()
                    if key.fileobj is self._listener:
                        self._accept(selector)
                    elif key.fileobj in self._silent:
                        selector.unregister(key.fileobj)
                    elif key.fileobj in self._peers:
                        self._pass_on(selector, key.fileobj)

    def _accept(self, selector):
        client, _ = self._listener.accept()
        try:
            server = socket.create_connection((HOST, self.server_port))
        except OSError:
            client.close()
            return
        for one, other in ((client, server), (server, client)):
            one.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._peers[one] = other
            selector.register(one, selectors.EVENT_READ)

    def _pass_on(self, selector, source):
        peer = self._peers[source]
        with suppress(OSError):
            if data := source.recv(1 << 16):
                peer.sendall(data)
                return
        for each in (source, peer):
            with suppress(KeyError):
                selector.unregister(each)
            self._peers.pop(each, None)
            each.close()


def through(database_link=None, redis_link=None):
    """Return the environment that sends a process's connections through these links."""
    links = {"TEST_DATABASE_PORT": database_link, "TEST_REDIS_PORT": redis_link}
    return {name: str(link.port) for name, link in links.items() if link}
