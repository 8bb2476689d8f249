"""HTTP, RTSP, TLS and proxy servers on loopback for the tests of network sources."""

import contextlib
import functools
import http.server
import os
import select
import socket
import socketserver
import ssl
import subprocess
import threading
from pathlib import Path

import pytest


def create_certificate(directory, name, subject_alt_name="IP:127.0.0.1"):
    """Write a self-signed certificate, and return its path with a server context that presents it."""
    certificate, key = directory / f"{name}.pem", directory / f"{name}.key"
    command = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
    command += ["-subj", f"/CN={name}", "-addext", f"subjectAltName={subject_alt_name}"]
    subprocess.run([*command, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    return certificate, context


class _QuietServer(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def handle_error(self, *_):
        """Clients disconnect abruptly in these tests."""


@contextlib.contextmanager
def serve(handler, tls_context=None):
    """Run a threaded TCP server with the request handler class, and yield its `host:port`."""
    with _QuietServer(("127.0.0.1", 0), handler) as server:
        if tls_context:
            server.socket = tls_context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


class QuietHandler(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        """The request line would put the tests' secrets into the captured standard error."""


def serve_directory(directory, tls_context=None):
    """As `serve`, for the files in `directory`."""
    return serve(functools.partial(QuietHandler, directory=directory), tls_context)


def relay(client, upstream_port):
    """Forward data between a socket and a loopback port until either side closes."""
    with socket.create_connection(("127.0.0.1", upstream_port)) as upstream:
        while True:
            for readable in select.select([client, upstream], [], [])[0]:
                if not (data := readable.recv(2**16)):
                    return
                (upstream if readable is client else client).sendall(data)


def serve_tls_relay(upstream_port, tls_context):
    """As `serve`, for a TLS front end to a plain server."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            relay(self.request, upstream_port)

    return serve(Handler, tls_context)


def serve_proxy(tunnel_targets):
    """As `serve`, for an HTTP proxy that appends the target of each CONNECT request to `tunnel_targets`."""

    class Handler(QuietHandler):
        def do_CONNECT(self):
            tunnel_targets.append(self.path)
            self.send_response(200)
            self.end_headers()
            relay(self.connection, int(self.path.rpartition(":")[2]))

    return serve(Handler)


class RtspServer(contextlib.AbstractContextManager):
    """A process of `rtsp_server.py`, which can be killed and started again on the same port."""

    def __init__(self):
        self.port = 0
        self.start()

    @property
    def url(self):
        return f"rtsp://me:SECRET@127.0.0.1:{self.port}/door"

    def start(self, password="SECRET"):
        command = ["/usr/bin/python3", Path(__file__).with_name("rtsp_server.py"), "me", password, str(self.port)]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        with self.process.stdout as output:
            port = output.readline().strip()
        if not port and not os.environ.get("CI"):
            pytest.skip("requires GStreamer's RTSP server")
        self.port = int(port)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __exit__(self, *_):
        self.kill()
