"""Ordinary clients that have no key. Each function raises unless its port refuses it."""

import socket
import struct
from http.client import HTTPConnection

import grpc

UID = ""
RPC_REQUEST, RPC_FAILURE, STREAM_REQUEST, STREAM_RESPONSE = 3, 5, 6, 7


def expect(status: int, host: str, port: int, requests: list[str]) -> None:
    for request in requests:
        method, path = request.split()
        connection = HTTPConnection(host, port, timeout=60)
        connection.request(method, path, b"null" if method == "POST" else None, {"Content-Type": "application/json"})
        reply = connection.getresponse()
        assert reply.status == status, f"{request} gave {reply.status}: {reply.read(300)!r}"


def metrics(host: str, port: int) -> None:
    expect(200, host, port, ["GET /metrics", "GET /healthz"])
    expect(404, host, port, ["GET /v1/logs", "GET /v1/jvms"])


def spark_pages(host: str, port: int) -> None:
    pages = ["/", "/json/", "/log/", "/environment/", "/api/v1/applications", "/metrics/json/"]
    expect(403, host, port, [f"GET {page}" for page in pages])
    if port == 8080:
        expect(403, host, port, ["POST /workers/kill/?host=10.0.0.1"])


def ui(host: str, port: int) -> None:
    expect(401, host, port, ["GET /", "GET /proxy/master/", "GET /proxy/archive/?by=user", "POST /"])


def operators_port(host: str, port: int) -> None:
    expect(403, host, port, ["POST /v1/exchange"])


def archive(host: str, port: int) -> None:
    reads = [f"GET /{UID}/runs/written", f"GET /{UID}/usage", f"GET /webhdfs/v1/{UID}?op=LISTSTATUS&user.name=spark"]
    expect(403, host, port, [*reads, f"POST /{UID}/runs", f"POST /{UID}/runs/app-1/0.stdout?offset=0&key="])


def wake_up_call(host: str, port: int) -> None:
    expect(403, host, port, ["GET /"])


def hangs_up(host: str, port: int, request: bytes) -> None:
    with socket.create_connection((host, port), timeout=60) as connection:
        connection.sendall(request)
        assert connection.recv(100) == b""


def class_data(host: str, port: int) -> None:
    hangs_up(host, port, b"worker\n")


def metastore(host: str, port: int) -> None:
    """As the guard calls it with no key, and as Hive's own client does."""
    hangs_up(host, port, b"\n")
    hangs_up(host, port, b"\x80\x01\x00\x01\0\0\0\x11get_all_databases\0\0\0\x01\0")


def packages(host: str, port: int, name: str) -> None:
    hangs_up(host, port, f"{name}\n".encode())


def spark_connect(host: str, port: int) -> None:
    call = grpc.insecure_channel(f"{host}:{port}").unary_unary("/spark.connect.SparkConnectService/Config")
    assert call.future(b"", timeout=60).code() == grpc.StatusCode.UNAUTHENTICATED


def exchange(host: str, port: int, kind: int, message: bytes) -> bytes:
    """One frame of Spark's own protocol each way. The reply begins with its kind, and is empty if Spark hangs up."""
    with socket.create_connection((host, port), timeout=60) as connection:
        connection.sendall(struct.pack(">qb", 9 + len(message), kind) + message)
        reply = connection.makefile("rb")
        length = reply.read(8)
        return reply.read(struct.unpack(">q", length)[0] - 8) if length else b""


def rpc(host: str, port: int) -> None:
    reply = exchange(host, port, RPC_REQUEST, struct.pack(">qi", 1, 16) + bytes(16))
    assert reply[:1] == bytes([RPC_FAILURE]) and b"SASL" in reply, reply[:300]


def drivers_rpc(host: str, port: int) -> None:
    """A driver also serves its job's files here, to whoever knows their names."""
    rpc(host, port)
    name = b"/files/key.json"
    reply = exchange(host, port, STREAM_REQUEST, struct.pack(">i", len(name)) + name)
    assert reply[:1] != bytes([STREAM_RESPONSE]), "it serves key.json"
