"""Compares each device with the others of its model."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import median_high, median_low

from .results import Case, Device, Results

# The median deviation of normal data, in standard deviations.
MEDIAN_DEVIATION = 0.6745
# Among a few devices the slow one widens the deviation too, so a shortfall past this share always counts.
WIDEST = 0.25
# These differ between healthy nodes and ranks.
OWN_TO_A_RANK = re.compile(r"RANK|^SLURM_(JOB_ID|PROCID)$|_VISIBLE_DEVICES$")


def typical(case: Case, values: Iterable[float]) -> float:
    """The median. Of two middle values the better, so that one of two devices can be an outlier."""
    return median_low(values) if case.unit == "us" else median_high(values)


def worst(case: Case, values: Iterable[float]) -> float:
    return max(values) if case.unit == "us" else min(values)


@dataclass
class Group:
    """One case on the devices of one model. Links are compared between nodes only, as a node's may differ by design."""

    model: str
    case: Case
    values: dict[Device, float]

    @property
    def typical(self) -> float:
        return typical(self.case, self.values.values())

    def outliers(self, tolerance: float) -> list[tuple[float, Device]]:
        """Shares of the typical speed. The first call is timed once, which is too little to judge by."""
        if self.case.name == "first_call":
            return []
        usual, is_time = self.typical, self.case.unit == "us"
        shares = [(usual / value if is_time else value / usual, device) for device, value in self.values.items()]
        deviation = median_low(abs(share - 1) for share, _ in shares) / MEDIAN_DEVIATION
        return [(share, device) for share, device in shares if 1 - share > max(tolerance, min(4 * deviation, WIDEST))]


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 1000 else f"{value:.3g}"


def group(results: Results) -> list[Group]:
    groups: dict[tuple[str, Case], dict[Device, float]] = defaultdict(dict)
    for (device, case), value in results.medians().items():
        groups[device.model, case][device] = value
    return [Group(model, case, values) for (model, case), values in groups.items()]


def slow(groups: list[Group], tolerance: float) -> list[str]:
    """The worst first."""
    found = [
        (share, f"{device}: {g.case} is {figure(g.values[device])} {g.case.unit}, against {figure(g.typical)}")
        for g in groups
        for share, device in g.outliers(tolerance)
    ]
    return [f"{text} ({share:.0%} of the typical speed)" for share, text in sorted(found)]


def failed(results: Results, groups: list[Group]) -> list[str]:
    """A skipped case counts if it ran on other devices of the model."""
    measured = {(g.model, g.case) for g in groups}
    return [
        f"{device}: {case}: {problem}"
        for (device, case), problem in results.problems.items()
        if not problem.startswith("skipped") or (device.model, case) in measured
    ] + [failure for run in results.operator_runs for failure in run.failures]


def short_of_gpus(results: Results) -> list[str]:
    gpus: dict[str, dict[str, set[str]]] = {device.host: defaultdict(set) for device in results.settings}
    for device in results.settings:
        if device.kind == "gpu":
            gpus[device.host][device.model].add(device.pci_address)
    found = (
        [f"{host}: no GPU was measured" for host, models in gpus.items() if not models] if any(gpus.values()) else []
    )
    for model in sorted({model for models in gpus.values() for model in models}):
        counts = {host: len(models[model]) for host, models in gpus.items() if model in models}
        usual = median_high(counts.values())
        found += [f"{host}: {count} of the usual {usual} {model}" for host, count in counts.items() if count < usual]
    return found


def differences(results: Results) -> list[str]:
    """Settings in which a node is unlike most with its model of device. They often explain an outlier."""
    found: dict[str, None] = {}
    for model in sorted({device.model for device in results.settings}):
        alike = {device: settings for device, settings in results.settings.items() if device.model == model}
        for key in sorted({key for settings in alike.values() for key in settings if not OWN_TO_A_RANK.search(key)}):
            values = {device: repr(settings[key]) if key in settings else "unset" for device, settings in alike.items()}
            [(usual, _)] = Counter(values.values()).most_common(1)
            for device, value in values.items():
                if value != usual:
                    found[f"{device.host}: {key} is {value}, elsewhere {usual}"] = None
    return list(found)
