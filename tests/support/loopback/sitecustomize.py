"""Makes any Python that tests run refuse every address but loopback."""

import sys


def _refuse(event, arguments):
    if event == "socket.connect" and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    elif event == "socket.getaddrinfo":
        host = arguments[0]
    else:
        return
    host = host.decode() if isinstance(host, bytes) else host
    if host not in (None, "", "localhost", "::1") and not host.startswith("127."):
        raise OSError(101, f"tests may not reach {host}")


sys.addaudithook(_refuse)
