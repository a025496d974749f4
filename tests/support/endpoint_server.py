"""An OpenAI-compatible server on loopback, for any local model, that can misbehave."""

import base64
import json
import threading
import time
from collections import Counter
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from raycap.datasets.images import decode_image

STALL_S = 3


@contextmanager
def serving(handler):
    """Yields the server, with its address as `url`."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), handler)
    server.url = f"http://127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, daemon=True).start()
    try:
        yield server
    finally:
        server.shutdown()
        server.server_close()


class Quiet(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self, status, body=b"", **headers):
        with suppress(OSError):
            self.send_response(status)
            for name, value in ({"Content_Length": len(body)} | headers).items():
                self.send_header(name.replace("_", "-"), str(value))
            self.end_headers()
            self.wfile.write(body)


@contextmanager
def endpoint(caption, key="", faults=()):
    """`caption` takes pixels and a prompt. The first requests get `faults`: 429, stall, empty."""
    waiting, lock, counting = list(faults), threading.Lock(), threading.Lock()
    seen = Counter()

    class Handler(Quiet):
        def do_GET(self):
            self.answer(200, json.dumps({"data": [{"id": "served"}]}).encode())

        def do_POST(self):
            question = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if key and self.headers["Authorization"] != f"Bearer {key}":
                return self.answer(401)
            with counting:
                seen[fault := waiting.pop(0) if waiting else "served"] += 1
            if fault == "429":
                return self.answer(429, Retry_After=1)
            if fault == "stall":
                return time.sleep(server.stall_s)
            text = ""
            if fault == "served":
                image, prompt = question["messages"][0]["content"]
                png = base64.b64decode(image["image_url"]["url"].partition("png;base64,")[2])
                with lock:
                    text = caption(decode_image(png), prompt["text"])
            reply = {"choices": [{"message": {"content": text}, "finish_reason": "stop"}]}
            return self.answer(200, json.dumps(reply).encode())

    with serving(Handler) as server:
        server.seen, server.stall_s = seen, STALL_S
        yield server
