"""A stand-in for the kubelets of all nodes. It runs a pod's command as a local process, and serves `exec`."""

import base64
import contextlib
import hashlib
import itertools
import json
import os
import signal
import struct
import subprocess
import threading
import urllib.parse
from http.client import HTTPException
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

DIGEST = "sha256:" + "ab" * 32
_WEBSOCKET_GUID = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
_STDIN, _STDOUT, _STDERR, _STATUS, _CLOSE = 0, 1, 2, 3, 255  # The channels of v5.channel.k8s.io.


def _in_background(function, *arguments):
    (thread := threading.Thread(target=function, args=arguments, daemon=True)).start()
    return thread


class _Container:
    """When its first process ends, so do all the others."""

    def __init__(self, pod, folder, address):
        [spec] = pod["spec"]["containers"]
        self.node, self.folder, self.processes, self.ending = pod["spec"]["nodeName"], folder, [], None
        self.connection = None
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("KUBE")}
        self.env |= {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "TMPDIR": str(folder), "POD_IP": address}
        self.env |= {each["name"]: each["value"] for each in spec.get("env", ())}
        folder.mkdir()
        self.first = self.run(spec["command"], stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

    @property
    def is_running(self):
        return self.first.poll() is None

    def run(self, argv, **streams):
        self.processes.append(subprocess.Popen(argv, env=self.env, cwd=self.folder, start_new_session=True, **streams))
        return self.processes[-1]

    def kill(self):
        for process in self.processes:
            if process.poll() is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)


class _Exec(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def _send(self, channel, data, opcode=2):
        payload = bytes([channel]) + data if opcode == 2 else data
        size = bytes([len(payload)]) if len(payload) < 126 else struct.pack("!BH", 126, len(payload))
        with self.sending, contextlib.suppress(OSError, ValueError):
            self.wfile.write(bytes([0x80 | opcode]) + size + payload)

    def _messages(self):
        message = b""
        while len(head := self.rfile.read(2)) == 2 and (opcode := head[0] & 15) != 8:
            size = head[1] & 127
            if size >= 126:
                size = int.from_bytes(self.rfile.read(2 if size == 126 else 8), "big")
            mask = self.rfile.read(4)
            data = bytes(byte ^ key for byte, key in zip(self.rfile.read(size), itertools.cycle(mask)))
            if opcode == 9:
                self._send(None, data, opcode=10)
            elif opcode <= 2:
                message += data
                if head[0] & 0x80:
                    yield message
                    message = b""

    def _copy(self, pipe, channel):
        with pipe:
            while chunk := os.read(pipe.fileno(), 1 << 15):
                self._send(channel, chunk)

    def _answer(self, process):
        errors = _in_background(self._copy, process.stderr, _STDERR)
        self._copy(process.stdout, _STDOUT)
        errors.join()
        status = {"status": "Success"}
        if code := process.wait():
            causes = [{"reason": "ExitCode", "message": str(128 - code if code < 0 else code)}]
            status = {"status": "Failure", "reason": "NonZeroExitCode", "details": {"causes": causes}}
        self._send(_STATUS, json.dumps(status).encode())
        self.hang_up()

    def hang_up(self):
        """Without a status before it, kubectl prints nothing and exits with 0."""
        self._send(None, struct.pack("!H", 1000), opcode=8)

    def do_GET(self):
        url, self.sending, self.close_connection = urllib.parse.urlsplit(self.path), threading.Lock(), True
        accept = hashlib.sha1((self.headers["Sec-WebSocket-Key"] + _WEBSOCKET_GUID).encode()).digest()
        self.send_response(101)
        self.send_header("Upgrade", "websocket")
        self.send_header("Connection", "Upgrade")
        self.send_header("Sec-WebSocket-Accept", base64.b64encode(accept).decode())
        self.send_header("Sec-WebSocket-Protocol", "v5.channel.k8s.io")
        self.end_headers()
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        container = self.server.containers[url.path.split("/")[3]]
        process = container.run(urllib.parse.parse_qs(url.query)["command"], bufsize=0, **pipes)
        container.connection = self
        _in_background(self._answer, process)
        with contextlib.suppress(OSError), process.stdin:
            for message in self._messages():
                if message == bytes([_CLOSE, _STDIN]):
                    process.stdin.close()
                elif message[:1] == bytes([_STDIN]):
                    process.stdin.write(message[1:])

    def log_message(self, *_):
        pass


class Kubelet:
    """`cannot_pull` holds the nodes on which no image is found."""

    def __init__(self, cluster, tls):
        self.cluster, self.cannot_pull, self.seen, self.containers = cluster, set(), {}, {}
        self._leaving, self._addresses = set(), itertools.count(2)
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Exec)
        self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self._server.containers, self.port = self.containers, self._server.server_port
        _in_background(self._server.serve_forever, 0.1)
        _in_background(self._watch)

    def _changed_pods(self):
        """The API server may end a watch, or answer it with an error. A new one begins with all pods."""
        with contextlib.suppress(OSError, HTTPException):  # It has been stopped.
            while True:
                with self.cluster.open("/api/v1/pods?watch=1&resourceVersion=0", timeout=None) as events:
                    yield from (event["object"] for event in map(json.loads, events) if event["type"] != "ERROR")

    def _watch(self):
        for pod in self._changed_pods():
            name = pod["metadata"]["name"]
            if not pod["spec"].get("nodeName") or "gpuaccept/run" not in pod["metadata"].get("labels", ()):
                continue
            if pod["metadata"].get("deletionTimestamp") and name not in self._leaving:
                self._leaving.add(name)
                _in_background(self._remove, pod)
            elif name not in self.seen:
                self.seen[name] = pod
                _in_background(self._run, pod)

    def _ask(self, method, pod, suffix, body):
        with contextlib.suppress(OSError):  # The pod has gone.
            path = "/api/v1/namespaces/{namespace}/pods/{name}".format(**pod["metadata"])
            self.cluster.ask(path + suffix, method, body)

    def _report(self, pod, phase, state, **more):
        [spec] = pod["spec"]["containers"]
        image = {"image": spec["image"], "imageID": f"docker-pullable://{spec['image'].partition(':')[0]}@{DIGEST}"}
        container = {"name": spec["name"], "state": state, "ready": False, "restartCount": 0, **image}
        self._ask("PATCH", pod, "/status", {"status": {"phase": phase, "containerStatuses": [container], **more}})

    def _run(self, pod):
        name = pod["metadata"]["name"]
        if pod["spec"]["nodeName"] in self.cannot_pull:
            self._report(pod, "Pending", {"waiting": {"reason": "ErrImagePull", "message": "manifest unknown"}})
            return
        address = f"127.0.0.{next(self._addresses) % 250 + 2}"
        container = self.containers[name] = _Container(pod, self.cluster.folder / name, address)
        self._report(pod, "Running", {"running": {}}, podIP=address)
        code = abs(container.first.wait())
        self._report(pod, "Failed" if code else "Succeeded", {"terminated": container.ending or {"exitCode": code}})
        container.kill()

    def _remove(self, pod):
        if container := self.containers.get(pod["metadata"]["name"]):
            container.first.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                container.first.wait(pod["metadata"]["deletionGracePeriodSeconds"])
            container.kill()
        self._ask("DELETE", pod, "", {"gracePeriodSeconds": 0})

    def _running_on(self, node):
        return {name: each for name, each in self.containers.copy().items() if each.node == node and each.is_running}

    def break_connections(self, node):
        for container in self._running_on(node).values():
            container.connection.hang_up()

    def run_out_of_memory(self, node):
        """No exit code gets home."""
        for name, container in self._running_on(node).items():
            container.ending = {"exitCode": 137, "reason": "OOMKilled"}
            self._report(self.seen[name], "Failed", {"terminated": container.ending})
            container.connection.hang_up()
            container.kill()

    def stop(self):
        for container in list(self.containers.values()):
            container.kill()
        self._server.shutdown()
        self._server.server_close()
