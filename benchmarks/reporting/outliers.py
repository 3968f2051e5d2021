"""Compares each device with the others of its model, or with those of a baseline."""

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
    spreads: dict[Device, float]

    @property
    def typical(self) -> float:
        return typical(self.case, self.values.values())

    def share(self, value: float) -> float:
        """Of the typical speed."""
        return self.typical / value if self.case.unit == "us" else value / self.typical

    def least_share(self, tolerance: float) -> float:
        deviation = median_low(abs(self.share(value) - 1) for value in self.values.values()) / MEDIAN_DEVIATION
        return 1 - max(tolerance, min(4 * deviation, WIDEST), WIDEST if self.is_lone_latency else 0)

    @property
    def is_lone_latency(self) -> bool:
        """A latency varies between runs far more than within one, and a lone device cannot show by how much."""
        return self.case.unit == "us" and len(self.values) == 1


@dataclass
class Comparison:
    slow: list[str]  # the worst first
    noisy: list[str]
    compared: int  # figures


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 1000 else f"{value:.3g}"


def group(results: Results) -> list[Group]:
    groups: dict[tuple[str, Case], dict[Device, float]] = defaultdict(dict)
    for (device, case), value in results.medians().items():
        groups[device.model, case][device] = value
    return [
        Group(model, case, values, {device: median_low(results.spreads[device, case]) for device in values})
        for (model, case), values in groups.items()
    ]


def compare(groups: list[Group], baseline: list[Group] | None, tolerance: float) -> Comparison:
    references = {(g.model, g.case): g for g in baseline or groups if baseline or len(g.values) > 1}
    slow, noisy, compared = [], [], 0
    for g in groups:
        reference = references.get((g.model, g.case))
        # The first call is timed once, which is too little to judge by.
        if not reference or g.case.name == "first_call":
            continue
        compared += len(g.values)
        if g.case.unit != "us" and (usual := median_low(reference.spreads.values())) > WIDEST:
            noisy.append(f"{g.model}: the samples of {g.case} that set the standard vary by {usual:.0%}")
        least = reference.least_share(tolerance)
        for device, value in g.values.items():
            if (share := reference.share(value)) >= least:
                continue
            text = f"{device}: {g.case} is {figure(value)} {g.case.unit}, against {figure(reference.typical)}"
            if g.spreads[device] >= 1 - share and share >= 1 - 2 * WIDEST:
                noisy.append(f"{text}, but its samples vary by {g.spreads[device]:.0%}")
            else:
                slow.append((share, f"{text} ({share:.0%} of the typical speed)"))
    return Comparison([text for _, text in sorted(slow)], noisy, compared)


def unmatched(groups: list[Group], baseline: list[Group]) -> list[str]:
    known = {(g.model, g.case) for g in baseline}
    judged = {g.model for g in groups if (g.model, g.case) in known}
    return [f"{model}: the baseline has none of its cases" for model in sorted({g.model for g in groups} - judged)]


def failed(results: Results, groups: list[Group]) -> list[str]:
    """A skipped case counts if it ran on other devices of the model."""
    measured = {(g.model, g.case) for g in groups}
    return [
        f"{device}: {case}: {problem}"
        for (device, case), problem in results.problems.items()
        if not problem.startswith("skipped") or (device.model, case) in measured
    ] + [failure for run in results.operator_runs for failure in run.failures]


def count_gpus(results: Results) -> dict[str, Counter[str]]:
    """By host, then by model."""
    gpus = {(device.host, device.model, device.pci_address) for device in results.settings if device.kind == "gpu"}
    counts: dict[str, Counter[str]] = {device.host: Counter() for device in results.settings}
    for host, model, _ in gpus:
        counts[host][model] += 1
    return counts


def short_of_gpus(results: Results, reference: Results) -> list[str]:
    gpus, others = count_gpus(results), count_gpus(reference).values()
    found = [f"{host}: no GPU was measured" for host, models in gpus.items() if not models and any(others)]
    for model in sorted({model for models in others for model in models}):
        usual = median_high(models[model] for models in others if model in models)
        found += [
            f"{host}: {models[model]} of the usual {usual} {model}"
            for host, models in gpus.items()
            if 0 < models[model] < usual
        ]
    return found


def differences(results: Results, reference: Results) -> list[str]:
    """Settings in which a node is unlike most with its model of device. They often explain an outlier."""

    def shown(settings: dict[str, str], key: str) -> str:
        return repr(settings[key]) if key in settings else "unset"

    found: dict[str, None] = {}
    for model in sorted({device.model for device in reference.settings}):
        alike = {device: settings for device, settings in results.settings.items() if device.model == model}
        others = [settings for device, settings in reference.settings.items() if device.model == model]
        keys = {key for settings in (*alike.values(), *others) for key in settings if not OWN_TO_A_RANK.search(key)}
        for key in sorted(keys):
            [(usual, _)] = Counter(shown(settings, key) for settings in others).most_common(1)
            for device, settings in alike.items():
                if (value := shown(settings, key)) != usual:
                    found[f"{device.host}: {key} is {value}, elsewhere {usual}"] = None
    return list(found)
