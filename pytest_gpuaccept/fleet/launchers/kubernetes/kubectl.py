"""The user's kubectl, with the user's kubeconfig. Objects go in and come out as JSON."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pytest_gpuaccept.core.errors import BadInput
from pytest_gpuaccept.core.text import brief, natural_order
from pytest_gpuaccept.fleet.launchers.base import Refused, attempt, require

Json = dict[str, Any]
YES = "y"
"""For the input of `kubectl delete`. A kuberc can make it ask, and without an answer it does nothing and succeeds."""


def at(found: Any, *path: str) -> Any:
    """The value below these keys, or None. The API leaves out whatever is empty."""
    for key in path:
        found = (found or {}).get(key)
    return found


@dataclass(frozen=True)
class Kubectl:
    site_arguments: Sequence[str] = ()

    def argv(self, *words: str) -> list[str]:
        return ["kubectl", *self.site_arguments, *words]

    def run(self, *words: str, given: str = "") -> str:
        """`given` is for its standard input. Raises Refused, with kubectl's words after its own logs and warnings."""
        done = attempt(*self.argv(*words), script=given)
        if done.returncode:
            lines = [line for line in done.stderr.splitlines() if not line.startswith(("Warning:", "E0", "E1"))]
            raise Refused(brief(" ".join(dict.fromkeys(lines)), 800) or f"kubectl exited with {done.returncode}")
        return done.stdout

    def get(self, *words: str) -> Json:
        answer = self.run("get", *words, "--output=json")
        try:
            return dict(json.loads(answer))
        except (ValueError, TypeError):
            raise Refused(f"kubectl did not answer in JSON: {brief(answer)}") from None

    def by_name(self, kind: str, *options: str) -> dict[str, Json]:
        return {item["metadata"]["name"]: item for item in self.get(kind, *options)["items"]}

    def delete_pods(self, *words: str) -> None:
        self.run("delete", "pods", *words, "--wait=false", given=YES)

    def may(self, verb: str, resource: str) -> bool:
        """Where the server gives no answer, the request itself will say why."""
        kind, _, part = resource.partition("/")
        return not attempt(*self.argv("auth", "can-i", verb, kind, f"--subresource={part}")).stdout.startswith("no")


def with_context(site_arguments: Sequence[str]) -> list[str]:
    """A run stays with its cluster, even if the user switches to another meanwhile. Within a pod there is none."""
    if any(word.partition("=")[0] == "--context" for word in site_arguments):
        return list(site_arguments)
    try:
        return [f"--context={Kubectl(site_arguments).run('config', 'current-context').strip()}", *site_arguments]
    except Refused:
        return list(site_arguments)


def selected_nodes(selector: str, site_arguments: Sequence[str]) -> list[str]:
    require("kubectl", option="--selector")
    try:
        nodes = Kubectl(site_arguments).by_name("nodes", f"--selector={selector}")
    except Refused as refusal:
        raise BadInput(f"the nodes cannot be listed: {refusal}") from None
    if not nodes:
        raise BadInput(f"no node matches the selector '{selector}'. See `kubectl get nodes --show-labels`.")
    return natural_order(nodes)
