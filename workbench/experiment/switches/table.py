"""The one table of switches. Controls, help, checks, exports and docs all come from it."""

from collections.abc import Mapping
from types import MappingProxyType

from workbench.errors import InputError, did_you_mean
from workbench.experiment.switches.graph_switches import GRAPH_SWITCHES
from workbench.experiment.switches.runtime_switches import RUNTIME_SWITCHES
from workbench.experiment.switches.switch import Switch
from workbench.experiment.switches.workbench_switches import WORKBENCH_SWITCHES

_ALL = (*GRAPH_SWITCHES, *WORKBENCH_SWITCHES, *RUNTIME_SWITCHES)
_GROUPS = list(dict.fromkeys(switch.group for switch in _ALL))

SWITCHES: Mapping[str, Switch] = MappingProxyType(
    {switch.name: switch for switch in sorted(_ALL, key=lambda switch: _GROUPS.index(switch.group))}
)
BY_ENV: Mapping[str, Switch] = MappingProxyType({switch.env: switch for switch in _ALL if switch.env})


def find_switch(name: str) -> Switch:
    """Return the switch of this name, or refuse the name with the likeliest one meant."""
    if name in SWITCHES:
        return SWITCHES[name]
    name = str(name)[:100]
    by_env = BY_ENV.get(name.upper()) or BY_ENV.get(f"ORTMODULE_{name.upper()}")
    hint = f" Did you mean '{by_env.name}'?" if by_env else did_you_mean(name, SWITCHES)
    raise InputError(f"There is no switch '{name}'.{hint or ' `ort-workbench options` lists them all.'}")
