"""A web form that adds a version to releases.txt."""

import html
import os
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs

FORM = '<form method="post"><label>Version <input name="version"></label><button>Register</button></form>'


class Registry(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.reply(FORM)

    def do_POST(self) -> None:
        form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
        version = form["version"][0]
        with open("releases.txt", "a") as releases:
            print(version, file=releases)
        self.reply(f"<h1>Registered {html.escape(version)}</h1>")

    def reply(self, page: str) -> None:
        self.send_response(200)
        self.send_header("Content-Type", "text/html; charset=utf-8")
        self.end_headers()
        self.wfile.write(page.encode())


ThreadingHTTPServer(("127.0.0.1", int(os.environ["PORT"])), Registry).serve_forever()
