"""The image's health check. It fails by raising."""

import http.client
import os

connection = http.client.HTTPConnection("127.0.0.1", int(os.environ.get("UNDOME_HTTP_PORT") or 8680), timeout=4)
connection.request("GET", "/readyz")
raise SystemExit(connection.getresponse().status != 200)
