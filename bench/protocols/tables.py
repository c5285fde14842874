"""The protocols' results, as the tables of docs/accuracy.md."""

from typing import Any

from bench.markdown import table

Results = dict[str, dict[str, Any]]
_COMPARED = "signs", "signs-open", "sar"


def markdown(results: Results) -> str:
    compared = {name: result for name, result in results.items() if name in _COMPARED}
    faults = _shares("Wrongly labelled", {name: result["faults"] for name, result in results.items()})
    polluted = {name: result["pollution"] for name, result in results.items() if result["pollution"]}
    pollution = _shares("Unknowns accepted", polluted)
    parts = _served(results), _separation(results), faults, pollution, _by_tier(compared), _ablation(compared)
    return "\n".join([*parts, _peers(results)])


def _served(results: Results) -> str:
    def row(name: str, result: dict[str, Any]) -> list[object]:
        summary, quality = result["summary"], result["quality"]
        shares = (f"{summary[share]:.2%}" for share in ("knowns_kept", "accuracy_when_kept", "unknowns_accepted"))
        estimate = f"{quality['lookalikes_accepted']:.1%}"
        early_exit = f"{summary['changed_by_early_exit']:.2%}", f"{summary['members_per_known_frame']:.1f}"
        return [f"`{name}`", quality["grade"], f"{result['keep']:g}", *shares, estimate, *early_exit]

    heading = ["Protocol", "Verdict", "Keep", "Knowns kept", "Right, of those", "Unknowns accepted", "Its estimate"]
    return table(
        [*heading, "Changed by early exit", "Members per known frame"], [row(*each) for each in results.items()]
    )


def _separation(results: Results) -> str:
    def row(title: str, summary: dict[str, Any], brightness: float) -> list[object]:
        cascade = summary["cascade"]
        shares = (f"{cascade[f'unknowns_accepted_at_{kept}_kept']:.1%}" for kept in (95, 99))
        areas = (
            f"{area:.4f}" for area in (cascade["auroc"], summary["by_check"]["magnitude"]["auroc"], cascade["oscr"])
        )
        return [title, f"{summary['accuracy']:.2%}", *areas, *shares, f"{brightness:.2f}"]

    rows = []
    for name, result in results.items():
        rows.append(row(f"`{name}`", result["summary"], result["brightness_auroc"]))
        rows += [
            row(f"`{name}`, {title}", each, result["brightness_auroc"]) for title, each in result["variants"].items()
        ]
    accepted = [f"Unknowns accepted at {kept}% of knowns kept" for kept in (95, 99)]
    heading = ["Protocol", "Accuracy on knowns", "AUROC", "By magnitude alone", "OSCR"]
    return table([*heading, *accepted, "Brightness AUROC"], rows)


def _shares(title: str, columns: dict[str, dict[str, float]]) -> str:
    rows = [[name, *(f"{each[name]:.1%}" for each in columns.values())] for name in next(iter(columns.values()), [])]
    return table([title, *(f"`{name}`" for name in columns)], rows)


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
