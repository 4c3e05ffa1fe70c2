"""Draws the speeds as a bar chart."""

from pathlib import Path

from bench.speed import Speed


def plot_speeds(results: list[Speed], path: Path) -> None:
    from matplotlib.figure import Figure

    models = list(dict.fromkeys(result.model for result in results))
    counts = sorted({result.threads for result in results})
    figure = Figure(figsize=(7, 1 + 0.38 * len(models)), layout="constrained")
    axes = figure.subplots()
    height = 0.8 / len(counts)
    for index, threads in enumerate(counts):
        own = [result for result in results if result.threads == threads]
        places = [models.index(result.model) - 0.4 + (index + 0.5) * height for result in own]
        bars = axes.barh(places, [result.median for result in own], height, label=f"threads: {threads}")
        axes.bar_label(bars, fmt="%.2f", padding=2, fontsize=8)
    axes.axvline(1, color="black", linewidth=1)
    axes.set_yticks(range(len(models)), models)
    axes.invert_yaxis()
    axes.set_xlabel("Tandem's speed over the faster of ONNX Runtime and OpenVINO")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right")
    figure.savefig(path, dpi=110)
