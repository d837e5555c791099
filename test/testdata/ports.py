"""Servers on the guest's localhost: HTTP on 8000 and 8001, and echo on 7000 and, over IPv6, 7006."""

import base64
import hashlib
import json
import os
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PAGE = b"""<!doctype html><title>preview</title><link rel=stylesheet href=/assets/style.css>
<h1 id=name></h1><pre id=report></pre><script src=/assets/app.js></script>"""
STYLE = b"body { background: rgb(0, 128, 96); color: white; font: 20px sans-serif } pre { white-space: pre-wrap }"
SCRIPT = b"""(async () => {
  const name = await (await fetch('/name')).text()
  const report = {name, address: location.href, stored: localStorage.getItem('owner') || ''}
  localStorage.setItem('owner', name)
  report.sent = (await (await fetch('/headers')).json()).Cookie
  report.cookies = document.cookie
  report.background = getComputedStyle(document.body).backgroundColor
  report.echo = await new Promise(done => {
    const ws = new WebSocket(`ws://${location.host}/ws`)
    ws.onopen = () => ws.send('hello')
    ws.onmessage = e => done(e.data)
    ws.onerror = () => done('failed')
  })
  const query = new URLSearchParams(location.search)
  if (query.has('neighbour')) report.neighbour = await fetch(query.get('neighbour') + '/name',
      {credentials: 'include'}).then(r => r.text(), () => 'refused')
  document.getElementById('name').textContent = name
  document.getElementById('report').textContent = JSON.stringify(report, null, 1)
  await fetch('/report', {method: 'POST', body: JSON.stringify(report)})
  if (query.has('next')) location = query.get('next')
})()"""


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = -1

    def log_message(self, *_):
        pass

    def reply(self, body, kind="text/plain", *headers):
        self.send_response(200)
        for header in (("Content-Type", kind), ("Content-Length", len(body)), *headers):
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body)

    def do_POST(self):
        with open("/root/report.tmp", "wb") as f:
            f.write(self.rfile.read(int(self.headers["Content-Length"])))
        os.rename("/root/report.tmp", "/root/report")
        self.reply(b"")

    def do_GET(self):
        name, path = socket.gethostname(), self.path.split("?")[0]
        if path == "/ws":
            self.echo_frames()
        elif path == "/name":
            self.reply(
                name.encode(),
                "text/plain",
                ("Access-Control-Allow-Origin", self.headers.get("Origin", "*")),
                ("Access-Control-Allow-Credentials", "true"),
            )
        elif path == "/headers":
            self.reply(json.dumps({"Target": self.path, **self.headers}).encode())
        elif path == "/assets/style.css":
            self.reply(STYLE, "text/css")
        elif path == "/assets/app.js":
            self.reply(SCRIPT, "text/javascript")
        else:
            self.reply(PAGE, "text/html", ("Set-Cookie", f"{name}=mine; Domain=preview.localhost; Path=/"))

    def echo_frames(self):
        # As Jupyter and Vite do.
        if self.headers.get("Origin", "http://" + self.headers["Host"]) != "http://" + self.headers["Host"]:
            self.send_error(403)
            return
        key = self.headers["Sec-WebSocket-Key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
        self.send_response(101)
        self.send_header("Upgrade", "websocket")
        self.send_header("Connection", "Upgrade")
        self.send_header("Sec-WebSocket-Accept", base64.b64encode(hashlib.sha1(key.encode()).digest()).decode())
        self.end_headers()
        self.wfile.flush()
        self.close_connection = True
        while len(head := self.rfile.read(6)) == 6:  # short frames only
            data = bytes(b ^ head[2 + i % 4] for i, b in enumerate(self.rfile.read(head[1] & 127)))
            self.wfile.write(bytes([head[0], len(data)]) + data)
            self.wfile.flush()


def echo(conn):
    with conn:
        while data := conn.recv(1 << 18):
            conn.sendall(data)
        conn.sendall(b"bye")


def serve_echo(listener):
    while True:
        threading.Thread(target=echo, args=listener.accept()[:1]).start()


for listener in socket.create_server(("127.0.0.1", 7000)), socket.create_server(("::1", 7006), family=socket.AF_INET6):
    threading.Thread(target=serve_echo, args=[listener]).start()
socket.getfqdn = str  # http.server would look its address up
for port in 8001, 8000:
    threading.Thread(target=ThreadingHTTPServer(("127.0.0.1", port), Handler).serve_forever).start()
threading.Event().wait()
