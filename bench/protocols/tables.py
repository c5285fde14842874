"""The protocols' results, as the tables of docs/accuracy.md."""

from typing import Any

from bench.markdown import table

Results = dict[str, dict[str, Any]]
_COMPARED = "signs", "signs-open", "sar"


def markdown(results: Results) -> str:
    compared = {name: result for name, result in results.items() if name in _COMPARED}
    return "\n".join([_headline(results), _served(results), _by_tier(compared), _ablation(compared), _peers(results)])


def _headline(results: Results) -> str:
    def row(title: str, members: int, summary: dict[str, Any], brightness: float) -> list[object]:
        cascade = summary["cascade"]
        shares = (f"{cascade[f'unknowns_accepted_at_{kept}_kept']:.1%}" for kept in (95, 99))
        areas = f"{cascade['auroc']:.4f}", f"{cascade['oscr']:.4f}"
        return [title, members, f"{summary['accuracy']:.2%}", *areas, *shares, f"{brightness:.2f}"]

    rows = []
    for name, result in results.items():
        rows.append(row(f"`{name}`", result["members"], result["summary"], result["brightness_auroc"]))
        for title, summary in result["variants"].items():
            members = 1 if title == "one member" else result["members"]
            rows.append(row(f"`{name}`, {title}", members, summary, result["brightness_auroc"]))
    accepted = [f"Unknowns accepted at {kept}% of knowns kept" for kept in (95, 99)]
    return table(["Protocol", "Members", "Accuracy on knowns", "AUROC", "OSCR", *accepted, "Brightness AUROC"], rows)


def _served(results: Results) -> str:
    shares = "knowns_kept", "accuracy_when_kept", "unknowns_accepted", "changed_by_early_exit"
    rows = [
        [
            f"`{name}`",
            "{:.1%} ({:.1%} to {:.1%})".format(result["keep"], *result["keep_interval"]),
            *(f"{result['summary'][share]:.2%}" for share in shares),
            f"{result['summary']['members_per_known_frame']:.1f}",
        ]
        for name, result in results.items()
    ]
    heading = ["Protocol", "Promised", "Knowns kept", "Right, of those", "Unknowns accepted", "Changed by early exit"]
    return table([*heading, "Members per known frame"], rows)


def _by_tier(results: Results) -> str:
    rows = [
        [
            f"`{name}`, {summary[f'{kind}_frames']:,} {kind}",
            *(f"{n:,}" for n in summary[f"{kind}s_rejected_by"].values()),
        ]
        for name, summary in ((name, result["summary"]) for name, result in results.items())
        for kind in ("known", "unknown")
    ]
    return table(["Frames rejected by", "ssim", "gate", "magnitude", "familiarity"], rows)


def _aurocs(title: str, columns: dict[str, dict[str, dict[str, float]]]) -> str:
    names = dict.fromkeys(name for column in columns.values() for name in column)
    rows = [
        [name, *(f"{each[name]['auroc']:.4f}" if name in each else "" for each in columns.values())] for name in names
    ]
    return table([title, *(f"`{name}`" for name in columns)], rows)


def _ablation(results: Results) -> str:
    def column(result: dict[str, Any]) -> dict[str, dict[str, float]]:
        summary = result["summary"]
        alone = {f"{check} alone": each for check, each in summary["by_check"].items()}
        return {"cascade": summary["cascade"], **result["ablation"], "unguarded": summary["unguarded"], **alone}

    return _aurocs("AUROC", {name: column(result) for name, result in results.items()})


def _peers(results: Results) -> str:
    columns = {
        name: {"Vedette": result["summary"]["cascade"], **result["detectors"]} for name, result in results.items()
    }
    return _aurocs("AUROC", columns)
