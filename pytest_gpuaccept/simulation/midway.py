"""Faults that appear a third of the way through a burn-in. Those that pass are gone again after two thirds."""

import copy
from dataclasses import dataclass

from pytest_gpuaccept.simulation.effects import Effect
from pytest_gpuaccept.simulation.tree import NodeTree
from pytest_gpuaccept.simulation.world import Midway, World


def _copy_of(world: World) -> World:
    return copy.deepcopy(world, {id(world.sku): world.sku})


def midway(effect: Effect, *, passes: bool = False) -> Effect:
    def postponed(world: World, n: int) -> None:
        effect(_copy_of(world), n)  # It raises now, if there is no such part.
        world.midway.append(Midway(lambda later: effect(later, n), passes))

    return postponed


@dataclass
class Thirds:
    tree: NodeTree
    _third: int = 0
    _at_first: World | None = None

    def before_round(self, share: float) -> None:
        if not self.tree.world.midway or (third := int(3 * share)) == self._third:
            return
        self._third, self._at_first = third, self._at_first or _copy_of(self.tree.world)
        world = _copy_of(self._at_first)
        for fault in world.midway:
            if third == 1 or not fault.passes:
                fault.change(world)
        self.tree.become(world)
