"""A package index of the wheels in some folders, and of two versions of `greeting`, which has only its version."""

import http.server
import re
import sys
import tempfile
import zipfile
from pathlib import Path

HOST, PORT, *FOLDERS = sys.argv[1:]


def make_greeting(folder: Path, version: str) -> Path:
    path, info = folder / f"greeting-{version}-py3-none-any.whl", f"greeting-{version}.dist-info"
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr("greeting.py", f"VERSION = {version!r}\n")
        # Jobs get PySpark from their image, so the index need not have it.
        metadata = f"Metadata-Version: 2.1\nName: greeting\nVersion: {version}\nRequires-Dist: pyspark\n"
        wheel.writestr(f"{info}/METADATA", metadata)
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{info}/RECORD", f"greeting.py,,\n{info}/METADATA,,\n{info}/WHEEL,,\n{info}/RECORD,,\n")
    return path


def project(wheel: str) -> str:
    return re.sub("[_.]", "-", wheel.split("-")[0]).lower()


class Index(http.server.BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        name = self.path.strip("/").split("/")[-1]
        links = "".join(f'<a href="/{wheel}">{wheel}</a>' for wheel in WHEELS if project(wheel) == name)
        body = WHEELS[name].read_bytes() if name in WHEELS else links.encode()
        self.send_response(200 if body else 404)
        self.send_header("Content-Type", "text/html")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET


with tempfile.TemporaryDirectory() as scratch:
    found = [wheel for folder in FOLDERS for wheel in Path(folder).glob("*.whl")]
    made = [make_greeting(Path(scratch), version) for version in ["1.0", "2.0"]]
    WHEELS = {wheel.name: wheel for wheel in found + made}
    http.server.ThreadingHTTPServer((HOST, int(PORT)), Index).serve_forever()
