"""A bundle's quality, in words."""

from typing import TYPE_CHECKING

from vedette.cli.tables import print_table

if TYPE_CHECKING:
    from vedette.bundle import Bundle
    from vedette.quality import ClassQuality

_SOURCES = {"unknown frames": "of the unknown frames given", "left-out classes": "estimated by leaving classes out"}


def print_verdict(bundle: "Bundle") -> None:
    found, quality = bundle.calibration, bundle.manifest.quality
    lowest, highest = found.keep_interval
    promise = f"the promise is {found.keep:.2%}, with a 95% confidence interval of {lowest:.2%} to {highest:.2%}"
    if not quality:
        print_table([("knowns kept", promise), ("verdict", "none yet: `vedette calibrate --known DATA` gives one")])
        return
    accepted, accuracy = quality.lookalikes_accepted, quality.accuracy
    rows = [
        ("verdict", quality.grade),
        (
            "accuracy",
            "not measured: the frames had no labels" if accuracy is None else f"{accuracy:.1%} on held-out frames",
        ),
        ("knowns kept", f"{quality.kept:.1%}; {promise}"),
        (
            "look-alikes accepted",
            f"{accepted:.1%}, {_SOURCES[quality.lookalikes_from]}" if quality.lookalikes_from else "not known",
        ),
    ]
    if accepted is not None:
        others = [
            f"{each.keep:g} lets {each.lookalikes_accepted:.1%} through"
            for each in quality.keeps
            if each.keep != found.keep
        ]
        rows.append(("other keeps", "; ".join(others)))
    rows.append(("weakest classes", "\n".join(map(_class_in_words, quality.weakest))))
    rows.append(
        (
            "most confused",
            "\n".join(
                f"{each.truth} taken for {each.taken_for}: {each.frames} ({each.share:.0%})"
                for each in quality.confused
            ),
        )
    )
    rows += [("to mend", problem) for problem in quality.problems]
    print_table(row for row in rows if row[1])


def _class_in_words(each: "ClassQuality") -> str:
    right = "" if each.accuracy is None else f", {each.accuracy:.0%} right"
    return f"{each.name}: {each.kept:.0%} kept{right}, of {each.frames}"


def print_outcome(bundle: "Bundle") -> None:
    """What `train` and `calibrate` end with."""
    print_verdict(bundle)
    if rule := bundle.calibration.scout_rule:
        print(f"its scout settles {rule.settled:.0%} of known frames alone")
    is_poor = bundle.manifest.quality and bundle.manifest.quality.grade == "poor"
    print(
        f"{bundle.folder} is {'POOR, and should not be relied on' if is_poor else 'ready to serve'}: bundle {bundle.id}"
    )
