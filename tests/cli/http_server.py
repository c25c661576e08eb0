"""A server on 127.0.0.1 whose paths give replies of every form, good and bad.

It writes each request's head to the file `requests`, after the number of its connection.
"""
import itertools
import socket
import sys
import threading
import time

OK = b"HTTP/1.1 200 OK\r\n"
CHUNKED = OK + b"transfer-encoding: chunked\r\n\r\n"
PLAIN = OK + b"Content-Length: 2\r\n\r\nhi"
# Each is a reply, and whether the connection closes after it.
GOOD = [
    (PLAIN, False),
    (OK + b"Set-Cookie: " + b"c" * 900 + b"\r\ncontent-length:0 \r\n\r\n", False),
    (CHUNKED + b"A;x=1\r\n0\r\n\r\nHTTP/\r\n1\r\n\n\r\n0\r\nSum: 1\r\n\r\n", False),
    (b"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n" + PLAIN, False),
    (b"HTTP/1.1 304 Not Modified\r\nContent-Length: 9\r\n\r\n", False),
    (b"HTTP/1.1 204\n\n", False),
    (b"HTTP/1.0 200 OK\r\nConnection: Keep-Alive\r\nContent-Length: 0\r\n\r\n", False),
    (OK + b"Content-Length: 300000\r\n\r\n" + b"x" * 300000, False),
    (OK + b"Connection: close\r\nContent-Length: 2\r\n\r\nhi", True),
    (b"HTTP/1.0 200 OK\r\nContent-Length: 2\r\n\r\nhi", True),
    (OK + b"\r\nuntil the end", True),
]
REPLIES = {
    "/once": (PLAIN, True),
    "/missing": (b"HTTP/1.1 404 Not \x1bFound\r\n\r\n", False),
    "/foreign": (b"-ERR unknown command", False),
    "/length": (OK + b"Content-Length: -1\r\n\r\n", False),
    "/chunk": (CHUNKED + b"zz\r\n", False),
    "/long": (PLAIN + b"!", False),
    "/short": (PLAIN[:-1], True),
    "/nothing": (b"", True),
    "/silent": (b"", False),
}
forms = itertools.cycle(GOOD)
pauses = iter([0.3])


def answer(peer, path):
    reply, closes = next(forms) if path == "/forms" else REPLIES.get(path, (PLAIN, False))
    time.sleep({"/stall": next(pauses, 0), "/slow": 0.05}.get(path, 0))
    step = 1 if path == "/forms" and len(reply) < 200 else len(reply) + 1
    for start in range(0, len(reply), step):
        peer.sendall(reply[start : start + step])
    return not closes


def serve(peer, number):
    peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    with peer, peer.makefile() as lines:
        while head := list(itertools.takewhile(str.strip, lines)):
            log.write(f"{number} {' '.join(map(str.strip, head))}\n".encode())
            if not answer(peer, head[0].split()[1]):
                break


listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(int(sys.argv[1]))]
with open("requests", "wb", buffering=0) as log:
    for count in itertools.count():
        threading.Thread(target=serve, args=(listeners[0].accept()[0], count)).start()
