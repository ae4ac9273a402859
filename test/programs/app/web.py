"""One app for gunicorn and for uvicorn. /?sleep=2.5 is answered after so many seconds."""
import asyncio
import time
from urllib.parse import parse_qs


def delay(query):
    return float(parse_qs(query).get("sleep", [0])[0])


def wsgi(request, respond):
    request["wsgi.input"].read()
    time.sleep(delay(request["QUERY_STRING"]))
    respond("200 OK", [("Content-Length", "2")])
    return [b"ok"]


async def asgi(request, receive, send):
    await receive()
    await asyncio.sleep(delay(request["query_string"].decode()))
    await send({"type": "http.response.start", "status": 200, "headers": [(b"content-length", b"2")]})
    await send({"type": "http.response.body", "body": b"ok"})
