"""Something that needs attention, with what its chart is to show."""

from dataclasses import dataclass, field

from pytest_gpuaccept.history.past import Node, PastRun
from pytest_gpuaccept.history.series import Measure
from pytest_gpuaccept.history.stays import Stay
from pytest_gpuaccept.record.history import Attention

LISTED_DAYS = 90  # What has happened is listed for so long.
MONTH_DAYS = 30


@dataclass
class Item:
    attention: Attention
    nodes: list[Node]
    stays: list[Stay] = field(default_factory=list)  # The parts that it is about.
    measure: Measure | None = None  # Without one, the chart shows a headline figure.
    weight: float = 0  # Within a kind, the heaviest comes first.

    def dated(self, run: PastRun) -> "Item":
        """`run` is the last that showed it."""
        attention = self.attention
        attention.last_seen, attention.worse = run.on, attention.kind != "not tested"
        attention.hosts = list(dict.fromkeys(node.host for node in self.nodes))
        attention.parts = list(dict.fromkeys(stay.name for stay in self.stays if stay.part.kind != "node"))
        attention.metric = self.measure.metric if self.measure else None
        return self
