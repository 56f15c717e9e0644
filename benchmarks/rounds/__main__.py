"""Seconds a round of tfbackend, a hand-written graph and, with --peers, TFF, FedJAX and PyTorch.

python -m benchmarks.rounds [--peers] [--runs 3] [--workloads ...] [--plot FILE]

The peers are installed with `uv` into a cache folder on first use (about 8 GB).
"""

import argparse
import statistics

from benchmarks.rounds import contenders, tasks

WORKLOADS = [
    "linear",
    "mlp",
    "ragged",
    "cnn",
    "histogram",
    "heavy_hitters",
    "compile",
    *tasks.TASKS,
]
PLOTTED = {
    "tfbackend": "#1b6ca8",
    "by hand": "#8fb8d8",
    "FedJAX": "#e39b3a",
    "TFF": "#777777",
    "PyTorch": "#c8452f",
}


def seconds(workload, names, runs):
    """Each contender's median over the runs. Their final models must agree to 2%."""
    results = [{name: contenders.measure(name, workload) for name in names} for _ in range(runs)]
    moved = [got["moved"] for run in results for got in run.values() if got and "moved" in got]
    if moved and not max(moved) <= 1.02 * min(moved):
        raise AssertionError(f"The contenders' models differ on {workload}: {results}")
    return {
        name: statistics.median(run[name]["round_s"] for run in results)
        for name in names
        if results[0][name]
    }


def plot(table, path):
    from matplotlib.figure import Figure

    rounds = {workload: row for workload, row in table.items() if workload != "compile"}
    figure = Figure(figsize=(max(8, len(rounds)), 3.4), layout="constrained")
    axes = figure.subplots()
    shown = [[name for name in PLOTTED if name in row] for row in rounds.values()]
    for name, colour in PLOTTED.items():
        bars = {
            i + (names.index(name) - (len(names) - 1) / 2) / 5: row[name]
            for i, (names, row) in enumerate(zip(shown, rounds.values(), strict=True))
            if name in row
        }
        if bars:
            drawn = axes.bar(bars.keys(), bars.values(), 0.19, color=colour, label=name)
            axes.bar_label(drawn, fmt="%.2g", fontsize=7)
    axes.set(yscale="log", ylabel="seconds per round (log scale)")
    axes.set_xticks(range(len(rounds)), rounds)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=len(PLOTTED), frameon=False)
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--peers", action="store_true", help="also run TFF, FedJAX and PyTorch")
    parser.add_argument("--runs", type=int, default=3, help="how many runs to take the median of")
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=WORKLOADS)
    parser.add_argument("--plot", metavar="FILE", help="draw the table")
    args = parser.parse_args()
    names = contenders.OURS + (contenders.NEED_PEERS if args.peers else [])
    print(f"{'seconds':14}" + "".join(f"{name:>11}" for name in names))
    table = {}
    for workload in args.workloads:
        row = table[workload] = seconds(workload, names, args.runs)
        cells = (f"{row[name]:11.4f}" if name in row else " " * 11 for name in names)
        print(f"{workload:14}" + "".join(cells), flush=True)
    if args.plot:
        plot(table, args.plot)


if __name__ == "__main__":
    main()
