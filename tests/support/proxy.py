"""A loopback proxy in front of a test server that delays requests, or spoils some."""

import asyncio
import random
import re
import threading
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

_ERRORS = {"broken": (500, "InternalError"), "throttled": (503, "SlowDown")}


class Proxy:
    def __init__(self, upstream, delay, fault_rate, seed):
        self.port = urlsplit(upstream).port
        self.delay, self.fault_rate = delay, fault_rate
        self.random = random.Random(seed)
        self.faults = 0
        self.requests = []
        self.delayed = self.most_delayed = 0
        self.endpoint = None
        # Given a request's head, this may give a whole reply to send in the server's place.
        self.answer = lambda head: None

    async def serve(self, client_in, client_out):
        try:
            server_in, server_out = await asyncio.open_connection(
                "127.0.0.1", self.port, limit=2**20
            )
        except (OSError, asyncio.CancelledError):
            client_out.transport.abort()
            return
        cut = asyncio.Event()
        replies = asyncio.create_task(self._replies(server_in, client_out, cut))
        with suppress(OSError, asyncio.IncompleteReadError, asyncio.CancelledError):
            await self._requests(client_in, client_out, server_out, cut, replies)
        replies.cancel()
        client_out.transport.abort()
        server_out.transport.abort()

    async def _requests(self, client_in, client_out, server_out, cut, replies):
        while True:
            head = await client_in.readuntil(b"\r\n\r\n")
            self.requests.append(head.decode())
            self.delayed += 1
            self.most_delayed = max(self.most_delayed, self.delayed)
            # If the server closes an idle connection meanwhile, the request is no longer in flight.
            await asyncio.wait([replies], timeout=self.delay)
            self.delayed -= 1
            length = re.search(rb"(?i)content-length: (\d+)", head)
            if (answer := self.answer(head.decode())) is not None:
                if length and b"100-continue" not in head:
                    await client_in.readexactly(int(length[1]))
                if head.startswith(b"HEAD"):
                    answer = b"".join(answer.partition(b"\r\n\r\n")[:2])
                client_out.write(answer)
                await client_out.drain()
                return
            if self.random.random() < self.fault_rate:
                self.faults += 1
                fault = self.random.choice(["drop", "cut reply", *_ERRORS])
                if fault != "cut reply":
                    client_out.write(b"" if fault == "drop" else error_reply(*_ERRORS[fault]))
                    await client_out.drain()
                    return
                cut.set()
            server_out.write(head)
            if length:
                server_out.write(await client_in.readexactly(int(length[1])))

    async def _replies(self, server_in, client_out, cut):
        with suppress(OSError):
            while data := await server_in.read(2**20):
                if cut.is_set() and not data.startswith(b"HTTP/1.1 100"):
                    client_out.write(data[: len(data) // 2])
                    break
                client_out.write(data)
                await client_out.drain()
        client_out.close()


def reply(status, body, *headers):
    lines = [f"HTTP/1.1 {status} Injected", "Connection: close", f"Content-Length: {len(body)}"]
    return "\r\n".join([*lines, *headers, "", body]).encode()


def error_reply(status, code, *headers):
    return reply(status, f"<Error><Code>{code}</Code><Message>injected</Message></Error>", *headers)


@contextmanager
def s3_proxy(upstream, *, delay=0.0, fault_rate=0.0, seed=0, port=0, tls=None):
    proxy, ready, stop = (
        Proxy(upstream, delay, fault_rate, seed),
        threading.Event(),
        threading.Event(),
    )

    async def main():
        server = await asyncio.start_server(proxy.serve, "127.0.0.1", port, ssl=tls)
        proxy.endpoint = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        ready.set()
        await asyncio.to_thread(stop.wait)
        server.close()

    thread = threading.Thread(target=lambda: asyncio.run(main()))
    thread.start()
    ready.wait()
    try:
        yield proxy
    finally:
        stop.set()
        thread.join()
