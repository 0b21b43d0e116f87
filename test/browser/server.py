"""Serves a page that talks to this server over a WebSocket. Its image is held back until the page has had its answer."""
import base64
import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PAGE = b"""<!DOCTYPE html><h1>Served from a sandbox</h1><p></p><img src="/held">
<script>
const socket = new WebSocket(`ws://${location.host}/socket`);
socket.onopen = () => socket.send("over a websocket");
socket.onmessage = ({ data }) => { document.querySelector("p").textContent = data; socket.send("done"); };
</script>"""
WEBSOCKET_GUID = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
answered = threading.Event()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        if self.path == "/socket":
            return self.converse()
        if self.path == "/held":
            answered.wait(60)
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.send_header("Content-Length", len(PAGE))
        self.end_headers()
        self.wfile.write(PAGE)

    def converse(self):
        proof = hashlib.sha1((self.headers["Sec-WebSocket-Key"] + WEBSOCKET_GUID).encode()).digest()
        self.send_response(101)
        self.send_header("Connection", "Upgrade")
        self.send_header("Upgrade", "websocket")
        self.send_header("Sec-WebSocket-Accept", base64.b64encode(proof).decode())
        self.end_headers()
        answer = self.short_message().upper()
        self.wfile.write(bytes([0x81, len(answer)]) + answer)
        self.short_message()
        answered.set()
        self.close_connection = True

    def short_message(self):
        _, length, *mask = self.rfile.read(6)
        return bytes(byte ^ mask[index % 4] for index, byte in enumerate(self.rfile.read(length & 0x7F)))


ThreadingHTTPServer(("127.0.0.1", 8000), Handler).serve_forever()
