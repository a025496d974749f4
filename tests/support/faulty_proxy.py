"""A loopback proxy in front of an S3 server, which can be slow, throttle, or break connections."""

import asyncio
import random
import threading
from contextlib import suppress

SLOW_DOWN = b"<Error><Code>SlowDown</Code><Message>Reduce your rate.</Message></Error>"
DENIED = b"<Error><Code>AccessDenied</Code><Message>test-access-key may not.</Message></Error>"
METHODS = (b"GET /", b"PUT /", b"HEAD /", b"DELETE /", b"POST /")


class FaultyProxy:
    def __init__(self, port, upstream_port):
        self._upstream, self._random = upstream_port, random.Random(0)
        self.heal()
        self._loop = asyncio.new_event_loop()
        self._server = self._loop.run_until_complete(
            asyncio.start_server(self._serve, "127.0.0.1", port)
        )
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    def heal(self):
        self.delay = self.share_throttled = self.share_cut = 0.0
        self.denied = None
        """Requests whose first line holds these bytes are refused."""
        self.cuts = []
        """The next answers break off after so many bytes."""
        self.faults = 0

    def close(self):
        self._loop.call_soon_threadsafe(self._server.close)

    async def _serve(self, client_in, client_out):
        with suppress(OSError):
            server_in, server_out = await asyncio.open_connection("127.0.0.1", self._upstream)
            answers = asyncio.create_task(self._answers(server_in, client_out))
            with suppress(OSError):
                await self._requests(client_in, client_out, server_out)
            answers.cancel()
            server_out.close()
        client_out.close()

    async def _requests(self, client_in, client_out, server_out):
        while data := await client_in.read(1 << 16):
            if data.startswith(METHODS):
                if self.denied and self.denied in data.partition(b"\r\n")[0]:
                    return await self._refuse(client_out, b"403 Forbidden", DENIED)
                if self._random.random() < self.share_throttled:
                    return await self._refuse(client_out, b"503 Slow Down", SLOW_DOWN)
                if self.delay:
                    await asyncio.sleep(self.delay)
            server_out.write(data)
            await server_out.drain()

    async def _answers(self, server_in, client_out):
        with suppress(OSError):
            while data := await server_in.read(1 << 16):
                if self.cuts or self._random.random() < self.share_cut:
                    self.faults += 1
                    client_out.write(data[: self.cuts.pop() if self.cuts else len(data) // 2])
                    break
                client_out.write(data)
                await client_out.drain()
        client_out.close()

    async def _refuse(self, client_out, status, body):
        self.faults += 1
        head = b"HTTP/1.1 %s\r\nContent-Length: %d\r\nConnection: close\r\n\r\n"
        client_out.write(head % (status, len(body)) + body)
        await client_out.drain()
