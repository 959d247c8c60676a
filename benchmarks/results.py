"""Rewrites the tables of docs/results.md and draws its two pictures, from the records in metrics/."""

import itertools
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.colors import TABLEAU_COLORS
from matplotlib.figure import Figure

from iwae.base import plotting
from iwae.base.files import read_json, write_bytes, write_text
from iwae.report.published import CONTINUED, SAMPLES, SIZES, TEST_NLL
from iwae.runs.recipes import CONTINUATION_K

Record = dict[str, Any]

ROOT = Path(__file__).resolve().parents[1]
PAGE, PLOT, PLOT_BY_K = (ROOT / "docs" / name for name in ("results.md", "nll-by-time.png", "nll-by-k.png"))
DEFAULTS = {"dataset": "mnist", "layers": 1, "objective": "iwae", "k": 1, "recipe": "released", "seed": 0}
DATASETS = {"mnist": "MNIST", "omniglot": "Omniglot", "mnist_fixed": "Fixed MNIST"}
MODERN_DATASETS = {"mnist": "MNIST", "mnist_fixed": "Fixed MNIST", "fashion_mnist": "Fashion-MNIST"}
ONLY_STAGE_8 = {f"schedule.s{number}.epochs": 0 for number in range(1, 8)}
BEST_TWO_LAYERS = [f"{TEST_NLL[data, 2, 'iwae', 50].nll:.2f}" for data in ("mnist", "mnist_fixed")]
MODERN = [
    ("IWAE, two layers, k=50 (Burda et al., 2016)", *BEST_TWO_LAYERS, "", ""),
    ("Two layers of MLP, VampPrior (Tomczak and Welling, 2018)", "81.24", "", "", ""),
    ("Two convolutional layers, VampPrior (the same)", "79.75", "81.09", "", ""),
    ("Two convolutional layers, exemplar prior (Norouzi et al., 2020)", "79.58", "", "224.63", ""),
    ("Convolutional, inverse autoregressive flow (Kingma et al., 2016)", "79.10", "79.88", "", ""),
    ("NVAE (Vahdat and Kautz, 2020)", "78.01", "", "", "21 hours on two V100s"),
]


def read_records(folder: Path = ROOT / "metrics/paper") -> dict[str, Record]:
    records = {path.stem: read_json(path) for path in sorted(folder.glob("*.json"))}
    return {name: _whole(name, records) for name in records}


def _whole(name: str, records: dict[str, Record]) -> Record:
    """A run that went on from another one counts that one's time and processors too."""
    record = records[name] | {"parameters": DEFAULTS | records[name]["parameters"], "minutes_before": 0}
    if "after" in record:
        earlier = _whole(record["after"], records)
        record["minutes_before"] = minutes_by_stage(earlier)[-1]
        record["processors"] = earlier["processors"] + record["processors"]
    return record


def table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    return "".join("| " + " | ".join(map(str, row)) + " |\n" for row in (header, ["---"] * len(header), *rows))


def minutes_by_stage(record: Record) -> list[float]:
    seconds = itertools.accumulate(record["seconds"][stage] for stage in record["stages"])
    return [record["minutes_before"] + total / 60 for total in seconds]


def epochs(record: Record) -> int:
    return list(record["stages"].values())[-1]["epochs"]


def outcome(record: Record) -> str:
    results = record["results"]
    if "test" not in results:
        return f"stopped after {epochs(record):,} epochs"
    units = f" ({'+'.join(map(str, results['units'].values()))})" if "units" in results else ""
    bound = "" if results["test"]["samples"] == SAMPLES else f", $-L_{{{results['test']['samples']}}}$"
    return f"**{results['test']['nll']:.2f}{units}**{bound}"


def method(record: Record) -> str:
    """How its gradient was computed, where that is not through all samples in float32."""
    found = record.get("backward_pass", {})
    notes = ["resampled"] * (found.get("resample", "all") != "all") + ["bfloat16"] * (found.get("precision") == "bf16")
    return "".join(f", {note}" for note in notes)


def stands_for(record: Record, dataset: str, layers: int, objective: str, k: int, continues: bool = False) -> bool:
    """Whether it is this cell of the paper, with nothing changed but the precision. Table 2 repeats stage 8."""
    given, whole = dict(record["parameters"]), SIZES[dataset][1]
    del given["seed"]
    given.pop("precision", None)
    if given.pop("evaluate.examples", whole) < whole or ("after" in record) != continues:
        return False
    cell = {"preset": "paper", "recipe": "released", "dataset": dataset, "layers": layers, "k": k}
    cell |= ONLY_STAGE_8 if continues else {}
    objectives = ("vae", "iwae") if k == 1 else (objective,)
    return any(given == cell | {"objective": name} for name in objectives)


def beside(published: Any, ours: Iterable[Record]) -> str:
    figures = "; ".join(outcome(record) + method(record) for record in ours)
    return f"{published.nll:.2f} ({published.units}): {figures or 'not run'}"


def paper_table(records: dict[str, Record]) -> str:
    def cell(*key: Any) -> str:
        return beside(TEST_NLL[key], (record for record in records.values() if stands_for(record, *key)))

    models = [
        (layers, objective, k)
        for layers, k, objective in itertools.product((1, 2), (1, 5, 50), ("vae", "iwae"))
        if (objective, k) != ("iwae", 1)
    ]
    rows = [
        [layers, name.upper(), k, *(cell(data, layers, name, k) for data in DATASETS)] for layers, name, k in models
    ]
    return table(["Layers", "Objective", "k", *DATASETS.values()], rows)


def continuation_table(records: dict[str, Record]) -> str:
    """The paper's Table 2."""
    rows = []
    for first, then in (("vae", "iwae"), ("iwae", "vae")):
        before, after = (("mnist", 1, objective, CONTINUATION_K[objective]) for objective in (first, then))
        starts = {name: record for name, record in records.items() if stands_for(record, *before)}
        ends = [own for own in records.values() if own.get("after") in starts and stands_for(own, *after, True)]
        rows.append(
            [
                *(f"{first.upper()}, k={before[3]}", beside(TEST_NLL[before], starts.values())),
                *(f"{then.upper()}, k={after[3]}", beside(CONTINUED[*before, then], ends)),
            ]
        )
    return table(["First trained as", "Test NLL (active units)", "Continued as", "Test NLL (active units)"], rows)


def modern_table(records: dict[str, Record]) -> str:
    ours = [
        [
            f"Ours, `{name}`",
            *(outcome(record) if record["parameters"]["dataset"] == data else "" for data in MODERN_DATASETS),
            f"{minutes_by_stage(record)[-1]:.0f} minutes on {processors(record)}",
        ]
        for name, record in records.items()
        if record["parameters"]["recipe"] == "best"
    ]
    return table(["Model", *MODERN_DATASETS.values(), "Training"], [*MODERN, *ours])


def ablation_table() -> str:
    def row(change: str, run: Record) -> list[str]:
        difference = "" if change == "base" else f"{run['nll_change']:+.2f} ± {run['stderr']:.2f}"
        name = "None" if change == "base" else f"`{change}`"
        return [name, str(run["second_epochs"]), f"{run['seconds']:.0f}", f"{run['second_nll']:.2f}", difference]

    runs = read_json(ROOT / "metrics/ablation.json")["runs"]
    return table(["Change", "Epochs", "Seconds", "NLL", "Difference"], itertools.starmap(row, runs.items()))


def processors(record: Record) -> str:
    threads: dict[str, list[str]] = {}
    for machine in record["processors"]:
        threads.setdefault(machine["name"], []).append(str(machine["threads"]))
    return "; ".join(f"{name}, {' then '.join(counts)} thread(s)" for name, counts in threads.items())


def runs_table(records: dict[str, Record]) -> str:
    def row(name: str, record: Record) -> list[str]:
        pruned = record["results"].get("pruned")
        return [
            f"[{name}](../metrics/paper/{name}.json)",
            f"{epochs(record):,}",
            f"{minutes_by_stage(record)[-1]:.0f}",
            processors(record),
            outcome(record),
            f"{pruned['nll_change']:+.4f}" if pruned else "not run",
        ]

    header = ["Record", "Epochs", "Minutes of training", "Processor", "Test NLL (active units)", "Change by pruning"]
    return table(header, itertools.starmap(row, records.items()))


def page_with_tables(records: dict[str, Record]) -> str:
    text = PAGE.read_text()
    tables = {"modern": modern_table(records), "runs": runs_table(records), "paper": paper_table(records)}
    for name, made in (tables | {"continued": continuation_table(records), "ablation": ablation_table()}).items():
        before, marker, rest = text.partition(f"<!-- {name} -->\n")
        text = f"{before}{marker}\n{made}\n{rest[rest.index('<!-- end -->') :]}"
    return text


def end_marker(samples: int) -> str:
    return "s" if samples == SAMPLES else "^"


def plot(records: dict[str, Record]) -> Axes:
    axes = plotting.new_axes("minutes of training", "test NLL bound (nats)")
    axes.figure.set_size_inches(8.4, 6.2)
    axes.set_prop_cycle(
        color=[*TABLEAU_COLORS.values(), "black", "navy", "gold", "lime"]
    )  # there are more runs than a report has colours
    final_samples = set()
    for name, record in records.items():
        if record["parameters"]["dataset"] == "mnist":
            minutes, points = minutes_by_stage(record), list(record["stages"].values())
            label = f"{name}, -L_{points[0]['samples']}"
            (line,) = axes.plot(minutes, [point["test_nll"] for point in points], marker=".", label=label)
            if "test" in record["results"]:
                score = record["results"]["test"]
                axes.plot(minutes[-1], score["nll"], end_marker(score["samples"]), color=line.get_color())
                final_samples.add(score["samples"])
    for samples in sorted(final_samples):
        axes.plot([], end_marker(samples), color=plotting.GREY, label=f"-L_{samples} at the end")
    for layers, style in ((1, "--"), (2, ":")):
        label = f"the paper's best with {layers} layer(s), -L_{SAMPLES}"
        axes.axhline(TEST_NLL["mnist", layers, "iwae", 50].nll, color=plotting.GREY, ls=style, label=label)
    axes.set(ylim=(78, 95), xlim=(0, None))
    axes.figure.legend(loc="outside lower center", ncols=3, fontsize="small")
    return axes


def plot_by_k(records: dict[str, Record]) -> Figure:
    figure = Figure(figsize=(8.4, 3.6), layout="constrained")
    panels, ks = figure.subplots(1, 2), (1, 5, 50)
    finished = [record for record in records.values() if "units" in record["results"]]
    for (objective, colour), (layers, marker) in itertools.product(
        (("vae", plotting.ORANGE), ("iwae", plotting.BLUE)), ((1, "o"), (2, "s"))
    ):
        published = [TEST_NLL["mnist", layers, objective, k] for k in ks]
        theirs = [own.nll for own in published], [sum(map(int, own.units.split("+"))) for own in published]
        label = f"the paper's {objective.upper()}, {layers} layer{'s' * (layers > 1)}"
        for axes, values in zip(panels, theirs, strict=True):
            axes.plot(ks, values, marker=marker, color=colour, mfc="white", lw=1, label=label)
        for k, record in itertools.product(ks, finished):
            if stands_for(record, "mnist", layers, objective, k):
                ours = record["results"]["test"]["nll"], sum(record["results"]["units"].values())
                for axes, value in zip(panels, ours, strict=True):
                    axes.plot(k, value, marker, color=colour, ms=4.5)
    panels[0].plot([], [], "o", color=plotting.GREY, label="ours (filled)")
    for axes, title in zip(panels, ("test NLL (nats)", "active units, in all layers"), strict=True):
        plotting.log_scale(axes, "x")
        axes.set(xticks=ks, xlabel="k, the samples in training", ylabel=title)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, fontsize="small")
    return figure


if __name__ == "__main__":
    found = read_records()
    write_text(PAGE, page_with_tables(found))
    with plotting.styled():
        write_bytes(PLOT, plotting.as_png(plot(found)))
        write_bytes(PLOT_BY_K, plotting.as_png(plot_by_k(found)))
