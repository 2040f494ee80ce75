"""Compiles a selector, and runs it once for each device that it can tell from the others."""

import functools
import re
from collections.abc import Hashable, Sequence
from typing import Any

from cel_expr_python import cel

from lambdag.model.dra.cel import library, syntax
from lambdag.model.dra.devices import Attribute, Device, qualified

MAX_LENGTH = 10 * 1024  # The API server's limit.
MAX_STEPS = 1_000_000  # For one device.
MAX_TOTAL_STEPS = 50_000_000  # For all, since no other pod is planned meanwhile.
_EXTENSIONS = ("bindings", "optional", "strings", "lists", "sets", "two-var-comprehensions")
_NANOS_PER_THOUSANDTH = 10**6

CelResult = bool | str  # Text is an error.


class Program:
    """A compiled CEL selector."""

    def __init__(self, expression: str) -> None:
        self.problem: str | None = None  # If set, it is the result for every device.
        if len(expression.encode(errors="replace")) > MAX_LENGTH:
            self.problem = f"it is longer than {MAX_LENGTH} bytes"
            return
        text, self._fields, self._steps = syntax.read(expression)
        if self._steps > MAX_STEPS:
            self.problem = f"it is too costly: an estimated {MAX_STEPS:,} steps or more"
            return
        try:
            self._compiled = _environment().compile(text)
        except RuntimeError as error:
            self.problem = f"it does not compile: {_plain(str(error))}"

    def evaluate(
        self, devices: Sequence[Device], known: dict[Hashable, CelResult]
    ) -> list[CelResult]:
        """The result for each device. `known` keeps this program's results from call to call."""
        if self.problem is not None:
            return [self.problem] * len(devices)
        keys = [self._key(device) for device in devices]
        new = {key: device for key, device in zip(keys, devices, strict=True) if key not in known}
        if len(new) * self._steps > MAX_TOTAL_STEPS:
            return [f"it is too costly to run on {len(new):,} distinct devices"] * len(devices)
        known.update((key, self._run(device)) for key, device in new.items())
        return [known[key] for key in keys]

    def _key(self, device: Device) -> Hashable:
        driver, fields = device.pool.driver, self._fields
        if fields is None:
            return driver, device.is_shared, device.capacities, *device.attributes.items()
        read = [each for each in device.capacities if qualified(each.name, driver) in fields]
        return driver, device.is_shared, *read, *map(device.attributes.get, fields)

    def _run(self, device: Device) -> CelResult:
        try:
            result = self._compiled.eval(data={"device": _variable(device, self._fields)})
        except (RuntimeError, ValueError) as error:
            if "Iteration budget" in str(error):
                return f"it is too costly: more than {syntax.MAX_ITERATIONS:,} iterations"
            return _plain(str(error))
        if result.type() == cel.Type.BOOL:
            return bool(result.value())
        if result.type() == cel.Type.ERROR:
            return _plain(result.value())
        return f"its result is of type {result.type().name().lower()}, not bool"


program = functools.lru_cache(maxsize=1024)(Program)


@functools.cache
def _environment() -> cel.Env:
    extensions = ", ".join(f"{{name: {name}}}" for name in _EXTENSIONS)
    return cel.NewEnv(
        variables={"device": cel.Type.Map(cel.Type.STRING, cel.Type.DYN)},
        functions=library.declarations(),
        config=cel.NewEnvConfigFromYaml(f"{{name: devices, extensions: [{extensions}]}}"),
    )


def _variable(device: Device, fields: tuple[str, ...] | None) -> dict[str, Any]:
    """Only with the attributes that are read, so that a bad one spoils no other selector."""
    driver = device.pool.driver
    read = {n: a for n, a in device.attributes.items() if fields is None or n in fields}
    capacities = {
        qualified(each.name, driver): library.quantity_value(each.value * _NANOS_PER_THOUSANDTH)
        for each in device.capacities
    }
    return {
        "driver": driver,
        "allowMultipleAllocations": device.is_shared,
        "attributes": _by_domain({name: _value(each) for name, each in read.items()}),
        "capacity": _by_domain(capacities),
    }


def _value(attribute: Attribute) -> object:
    is_version = attribute.type == "version"
    items = [library.version_value(str(each)) if is_version else each for each in attribute.items]
    return items if isinstance(attribute.value, tuple) else items[0]


def _by_domain(values: dict[str, Any]) -> dict[str, dict[str, Any]]:
    domains: dict[str, dict[str, Any]] = {}
    for key, value in values.items():
        domain, _, name = key.partition("/")
        domains.setdefault(domain, {})[name] = value
    return domains


def _plain(message: str) -> str:
    """Without the engine's codes, and without positions, which are those of the rewritten text."""
    noise = r"^[A-Z_]+: |ERROR: <input>:-?\d+:-?\d+: | \(in container ''\)| \[[A-Z_]+\]$"
    first_line = re.sub(noise, "", message.partition("\n")[0])
    return first_line.replace("Key not found in map : ", "no such key: ")[:200]
