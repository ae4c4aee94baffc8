"""A real control plane on loopback, and the objects that the tests of Kubernetes share."""

import contextlib
import json
import secrets
import ssl
import subprocess
import urllib.request

from tests.helpers.clusters import _Daemons, eventually, free_ports
from tests.helpers.docs import blocks
from tests.helpers.kubelet import Kubelet
from tests.helpers.services import program

GPU = "nvidia.com/gpu"
FOUND = {"feature.node.kubernetes.io/pci-10de.present": "true", f"{GPU}.present": "true"}
"""All that shows a node's GPUs until its driver is ready."""
XID_TAINT = {"key": "gpu.nvidia.com/xid", "value": "79", "effect": "NoSchedule"}
_DEVICE_TAINTS = "--feature-gates=DRADeviceTaints=true"
CHANNEL_CLASS = "compute-domain-default-channel.nvidia.com"
_ASKS_BEFORE_DELETING = """
apiVersion: kubectl.config.k8s.io/v1beta1
kind: Preference
defaults: [{command: delete, options: [{name: interactive, default: "true"}]}]
"""


def recipe(name):
    [found] = [block for block in blocks("reference/kubernetes.md", "yaml") if block.startswith(f"# {name}\n")]
    return found


def discovered(count=8, product="NVIDIA-H100-80GB-HBM3", strategy="single"):
    """The labels of a node on which the GPU Operator is ready, and its feature discovery has seen whole GPUs."""
    return FOUND | {
        f"{GPU}.count": str(count),
        f"{GPU}.product": product,
        f"{GPU}.replicas": "1",
        f"{GPU}.sharing-strategy": "none",
        "nvidia.com/mig.strategy": strategy,
        "nvidia.com/mig.config": "all-disabled",
        "nvidia.com/mig.config.state": "success",
        "nvidia.com/gpu-driver-upgrade-state": "upgrade-done",
    }


def sliced(strategy="single", gpus=8):
    """A node whose GPUs are each split in seven."""
    labels, slices = discovered(gpus, strategy=strategy) | {"nvidia.com/mig.config": "all-1g.10gb"}, 7 * gpus
    labels[f"{GPU}.replicas"] = "0"
    if strategy == "none":
        return node_object(capacity=gpus, allocatable=gpus, labels=labels)
    name = GPU if strategy == "single" else "nvidia.com/mig-1g.10gb"
    own = {"count": str(slices), "product": "NVIDIA-H100-80GB-HBM3-MIG-1g.10gb", "replicas": "1", "slices.gi": "1"}
    labels |= {f"{name}.{key}": value for key, value in own.items()}
    return node_object(capacity=0, labels=labels, more={name: (slices, slices)})


def node_object(name="n1", capacity=8, allocatable=8, labels=(), taints=(), ready="True", more=None):
    """`more` has the capacity and the allocatable number of other resources."""
    room = {"cpu": "8", "memory": "64Gi", "pods": "110", "rdma/ib": "1"}
    counts = ({GPU: (capacity, allocatable)} if capacity else {}) | (more or {})
    return {
        "metadata": {"name": name, "labels": dict(labels)},
        "spec": {"taints": list(taints)},
        "status": {
            "capacity": room | {resource: str(total) for resource, (total, _) in counts.items()},
            "allocatable": room | {resource: str(usable) for resource, (_, usable) in counts.items()},
            "conditions": [{"type": "Ready", "status": ready, "message": "" if ready == "True" else "PLEG is down"}],
        },
    }


def device(number, kind="gpu", taint=None):
    """As NVIDIA's DRA driver publishes the GPU of that number, a MIG slice of it, or its passthrough device."""
    identity = "parentUUID" if kind == "mig" else "uuid"
    attributes = {"type": {"string": kind}, identity: {"string": f"GPU-{number}"}}
    name = f"gpu-{number}" if kind == "gpu" else f"gpu-{number}-{kind}"
    return {"name": name, "attributes": attributes} | ({"taints": [taint]} if taint else {})


def resource_slice(devices, node="n1", generation=1, driver="gpu.nvidia.com"):
    pool = {"name": node, "generation": generation, "resourceSliceCount": 1}
    return {
        "metadata": {"name": f"{node}-{driver}-{generation}"},
        "spec": {"driver": driver, "nodeName": node, "pool": pool, "devices": list(devices)},
    }


def device_class(name, driver, kind):
    expression = f"device.driver == '{driver}' && device.attributes['{driver}'].type == '{kind}'"
    return {"metadata": {"name": name}, "spec": {"selectors": [{"cel": {"expression": expression}}]}}


def claim_template(name, class_name):
    request = {"name": "wanted", "exactly": {"deviceClassName": class_name}}
    return {"metadata": {"name": name}, "spec": {"spec": {"devices": {"requests": [request]}}}}


class ControlPlane(_Daemons):
    """`env` names a kubeconfig with only the rights of the manual's recipe."""

    kubelet = None

    def _kubeconfig(self, name, token):
        config = {
            "clusters": [{"name": "test", "cluster": {"server": self.url, "certificate-authority": str(self.cert)}}],
            "users": [{"name": name, "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": name}}],
            "current-context": "test",
        }
        (path := self.folder / f"{name}.kubeconfig").write_text(json.dumps(config))
        return str(path)

    def open(self, path, method="GET", body=None, timeout=60):
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": kind}
        request = urllib.request.Request(self.url + path, body and json.dumps(body).encode(), headers, method=method)
        return self._opener.open(request, timeout=timeout)

    def ask(self, path, method="GET", body=None):
        """As the cluster's administrator."""
        with self.open(path, method, body) as answer:
            return json.load(answer)

    def kubectl(self, *words, given=None):
        argv = ["kubectl", f"--kubeconfig={self._admin}", f"--cache-dir={self.folder}/cache", *words]
        done = subprocess.run(argv, input=given, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def _is_ready(self):
        assert all(process.poll() is None for process in self._started.values()), self.logs()
        with contextlib.suppress(OSError), self.open("/readyz"):
            return True

    def _come_up(self):
        names = ("etcd", "kube-apiserver", "kube-scheduler", "kube-controller-manager", "kubectl")
        etcd, server, scheduler, controllers, _ = map(program, names)
        here, (clients, peers, port) = self.folder, free_ports(3)
        self.url, self.cert, key = f"https://127.0.0.1:{port}", here / "cert.pem", here / "key.pem"
        self.run(
            *(program("openssl"), "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"),
            *("-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", self.cert),
        ).check_returncode()
        self._token = secrets.token_hex(16)
        (here / "tokens.csv").write_text(f"{self._token},admin,admin,system:masters\n")
        self._admin = self._kubeconfig("admin", self._token)
        self.env = {"KUBECONFIG": self._admin, "KUBECACHEDIR": str(here / "cache"), "GOGC": "200"}
        (here / ".kube").mkdir()
        (here / ".kube/kuberc").write_text(_ASKS_BEFORE_DELETING)
        self.env["HOME"] = str(here)  # kubectl 1.34 ignores a path in KUBERC.
        trusting = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=self.cert))
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), trusting)
        clients, peers = f"http://127.0.0.1:{clients}", f"http://127.0.0.1:{peers}"
        self._start(
            *("etcd", etcd, f"--data-dir={here}/etcd", f"--listen-client-urls={clients}"),
            *(f"--advertise-client-urls={clients}", f"--listen-peer-urls={peers}"),
            *(f"--initial-advertise-peer-urls={peers}", f"--initial-cluster=default={peers}"),
        )
        self._start(
            *("apiserver", server, f"--etcd-servers={clients}", "--bind-address=127.0.0.1", f"--secure-port={port}"),
            *("--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none", f"--cert-dir={here}"),
            *(f"--tls-cert-file={self.cert}", f"--tls-private-key-file={key}", f"--token-auth-file={here}/tokens.csv"),
            *(f"--service-account-key-file={self.cert}", f"--service-account-signing-key-file={key}"),
            *(f"--service-account-issuer={self.url}", "--authorization-mode=RBAC", "--allow-privileged"),
            *("--service-cluster-ip-range=10.0.0.0/24", "--kubelet-preferred-address-types=InternalIP"),
            # No controller makes service accounts or lifts the taint of a new node.
            "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
            "--feature-gates=TranslateStreamCloseWebsocketRequests=false",  # The stand-in speaks no SPDY.
            *(_DEVICE_TAINTS, "--runtime-config=resource.k8s.io/v1alpha3=true"),  # The scheduler waits for that API.
        )
        eventually(self._is_ready, self.logs, 240)
        alone = (f"--kubeconfig={self._admin}", "--secure-port=0", "--leader-elect=false")
        self._start("scheduler", scheduler, *alone, _DEVICE_TAINTS)
        self._start("controllers", controllers, *alone, _DEVICE_TAINTS, "--controllers=resourceclaim-controller")
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(self.cert, key)
        self.kubelet = Kubelet(self, tls)
        self.kubectl("create", "--filename=-", given=recipe("rbac.yaml"))
        token = self.ask("/api/v1/namespaces/gpuaccept/serviceaccounts/gpuaccept/token", "POST", {"spec": {}})
        self.env["KUBECONFIG"] = self._kubeconfig("recipe", token["status"]["token"])

    def add_node(self, node):
        node["status"]["addresses"] = [{"type": "InternalIP", "address": "127.0.0.1"}]
        node["status"]["daemonEndpoints"] = {"kubeletEndpoint": {"Port": self.kubelet.port}}
        self.ask("/api/v1/nodes", "POST", node)

    def pods(self):
        return self.ask("/api/v1/namespaces/gpuaccept/pods")["items"]

    def __exit__(self, *_):
        if self.kubelet:
            self.kubelet.stop()
        super().__exit__()
