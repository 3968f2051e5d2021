"""Reads the JSON of ferry-bench, with and without --node."""

import json
import math
import statistics
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

FORMAT = "1"
SETTINGS = ("compute_units", "partition_mode", "driver", "native_runtime", "openmp_runtime", "compiler", "linux", "cpu")
Json = dict[str, Any]


@dataclass(frozen=True, order=True, slots=True)
class Device:
    host: str
    id: str
    pci_address: str
    kind: str
    model: str

    def __str__(self) -> str:
        return f"{self.host} {self.id}" + (f" ({self.pci_address})" if self.pci_address else "")


@dataclass(frozen=True, slots=True)
class Case:
    name: str
    side: str
    pair: str  # such as "gpu:0-gpu:1", or empty
    small: bool

    @property
    def unit(self) -> str:
        if self.name.startswith(("launch", "first_call", "ping_pong")):
            return "us"
        return "TFLOP/s" if self.name.startswith("gemm") else "GB/s"

    def __str__(self) -> str:
        return "/".join(filter(None, ("small" if self.small else "", self.pair, self.name, self.side)))


@dataclass(frozen=True)
class Operator:
    name: str
    gigabytes: float  # a second
    teraflops: float  # a second


@dataclass
class OperatorRun:
    """A run without --node."""

    device: str
    operators: list[Operator]
    failures: list[str]
    ceiling: float  # of its memory, in GB/s


@dataclass
class Results:
    values: dict[tuple[Device, Case], list[float]] = field(default_factory=lambda: defaultdict(list))
    spreads: dict[tuple[Device, Case], list[float]] = field(default_factory=lambda: defaultdict(list))
    problems: dict[tuple[Device, Case], str] = field(default_factory=dict)
    settings: dict[Device, dict[str, str]] = field(default_factory=dict)
    operator_runs: list[OperatorRun] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)

    def medians(self) -> dict[tuple[Device, Case], float]:
        return {key: statistics.median(values) for key, values in self.values.items()}


def number(value: Any, least: float = math.ulp(0)) -> float:
    if not isinstance(value, int | float) or not least <= value < 1e30:
        raise ValueError(f"{value!r} is no measurement")
    return float(value)


def measured_records(report: Json) -> list[Json]:
    """Of repetitions, the runs themselves, or else their median."""
    runs = [record for record in report["benchmarks"] if record["run_type"] == "iteration"]
    names = {record["run_name"] for record in runs}
    medians = [record for record in report["benchmarks"] if record.get("aggregate_name") == "median"]
    return runs + [record for record in medians if record["run_name"] not in names]


def name_of(record: Json) -> str:
    return str(record["name"].split("/iterations:")[0])


def read_operators(report: Json) -> OperatorRun:
    operators = [
        Operator(name_of(record), number(record["GB/s"]), number(record["TFLOP/s"], 0))
        for record in measured_records(report)
        if record.get("verified") == 1
    ]
    failures = [
        f"{report['context']['host_name']}: {name_of(record)}: {record['error_message']}"
        for record in report["benchmarks"]
        if not record.get("error_message", "skipped").startswith("skipped")
    ]
    context = report["context"]
    return OperatorRun(str(context["device"]), operators, failures, number(float(context["ceiling_GB/s"]), 0))


def read_node(report: Json, results: Results) -> None:
    if (version := report["context"]["ferry_node_format"]) != FORMAT:
        raise ValueError(f"its format is {version!r}, and this report reads {FORMAT!r}")
    for record in measured_records(report):
        kind = str(record["device_kind"])
        model = record["device"] if kind == "gpu" else f"{kind}, no GPU: {record['cpu'] or record['architecture']}"
        device = Device(str(record["host"]), str(record["device_id"]), str(record["pci_address"]), kind, str(model))
        pair = f"{device.id}-{record['peer']['device_id']}" if "peer" in record else ""
        case = Case(str(record["case"]), str(record["side"]), pair, record["name"].startswith("small/"))
        if device not in results.settings:
            settings = {key: record[key] for key in SETTINGS} | record["environment"]
            results.settings[device] = {key: str(value) for key, value in settings.items() if value is not None}
        if record.get("verified") == 1:
            value = number(record["real_time" if case.unit == "us" else case.unit])
            results.values[device, case].append(value)
            results.spreads[device, case].append(number(record["spread"], 0))
        else:
            results.problems[device, case] = str(record.get("problem", "not verified"))


def read(paths: list[Path]) -> Results:
    """A file that cannot be read is noted, as a node that hung or crashed leaves one."""
    results = Results()
    for path in paths:
        try:
            content = path.read_bytes()
            if not content.strip():
                raise ValueError("it is empty")
            report = json.loads(content)
            if not report["benchmarks"]:
                raise ValueError("it has no records")
            if "ferry_node_format" in report["context"]:
                read_node(report, results)
            else:
                results.operator_runs.append(read_operators(report))
        except OSError as error:
            results.unreadable.append(f"{path}: {error.strerror}")
        except json.JSONDecodeError as error:
            results.unreadable.append(f"{path}: it is cut short or is not JSON (line {error.lineno})")
        except ValueError as error:
            results.unreadable.append(f"{path}: {error}")
        except (KeyError, TypeError, AttributeError, RecursionError) as error:
            lack = f": it lacks {error}" if isinstance(error, KeyError) else ""
            results.unreadable.append(f"{path}: it is not the JSON of ferry-bench{lack}")
    return results
