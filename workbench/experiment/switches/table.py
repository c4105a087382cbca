"""The one table of switches. Controls, help, checks, exports and docs all come from it."""

from collections.abc import Mapping
from functools import cache
from types import MappingProxyType

from workbench.errors import InputError, did_you_mean
from workbench.experiment.switches.graph_switches import GRAPH_SWITCHES
from workbench.experiment.switches.runtime_switches import RUNTIME_SWITCHES
from workbench.experiment.switches.switch import Switch
from workbench.experiment.switches.workbench_switches import WORKBENCH_SWITCHES

_ALL = (*GRAPH_SWITCHES, *WORKBENCH_SWITCHES, *RUNTIME_SWITCHES)
_GROUPS = list(dict.fromkeys(switch.group for switch in _ALL))

ALL_SWITCHES: Mapping[str, Switch] = MappingProxyType(
    {switch.name: switch for switch in sorted(_ALL, key=lambda switch: _GROUPS.index(switch.group))}
)
BY_ENV: Mapping[str, Switch] = MappingProxyType({switch.env: switch for switch in _ALL if switch.env})


@cache
def switches_of(backend: str) -> Mapping[str, Switch]:
    """The switches that a backend takes."""
    return MappingProxyType({name: switch for name, switch in ALL_SWITCHES.items() if backend in switch.backends})


SWITCHES = switches_of("ort")


def find_switch(name: str, backend: str | None = None) -> Switch:
    """Return the switch of this name, of one backend or of any, or refuse the name with the likeliest one meant."""
    table = switches_of(backend) if backend else ALL_SWITCHES
    if name in table:
        return table[name]
    if name in ALL_SWITCHES:
        takers = ALL_SWITCHES[name].backends
        raise InputError(
            f"{name} is a switch of {' and '.join(takers)}, not of {backend}. Write {takers[-1]}:{name}=VALUE."
        )
    name = str(name)[:100]
    by_env = BY_ENV.get(name.upper()) or BY_ENV.get(f"ORTMODULE_{name.upper()}")
    hint = f" Did you mean '{by_env.name}'?" if by_env else did_you_mean(name, table)
    raise InputError(f"There is no switch '{name}'.{hint or ' `ort-workbench options` lists them all.'}")
