"""Commands that describe and measure a bundle."""

from pathlib import Path
from typing import Annotated

import typer

from vedette.cli.options import AsJson, BackendName, BundlePath, EarlyExit, PrecisionName, TestKnown, TestUnknown
from vedette.cli.tables import print_json, print_table, print_titled, print_warnings
from vedette.cli.verdict import print_verdict

_CLASSES_LISTED = 50
_ROWS_LISTED = 12


def inspect(bundle: BundlePath, as_json: AsJson = False) -> None:
    """Check a bundle's files, and show its tiers, thresholds and verdict."""
    import msgspec

    from vedette.bundle import Bundle

    opened = Bundle.open(bundle)
    opened.verify()
    manifest, found = opened.manifest, opened.manifest.calibration
    earlier = [{"id": each.id, "keep": each.calibration.keep} for each in opened.earlier()]
    if as_json:
        print_json({"id": opened.id, "quality": None, **msgspec.to_builtins(manifest), "earlier": earlier})
        return
    frame, classes = manifest.frame, manifest.classes
    front = [
        f"{tier.kind} ({', '.join(tier.checks)})" if tier.checks not in ([], [tier.kind]) else tier.kind
        for tier in manifest.tiers[:-1]
    ]
    ensemble = f"{len(manifest.members)} members, {'weighted fusion' if manifest.fusion else 'averaged'}"
    rows = [
        ("bundle", f"{opened.id}, format {manifest.format_version}"),
        ("frames", str(frame)),
        (f"{len(classes)} classes", ", ".join(classes[:_CLASSES_LISTED]) + ", …" * (len(classes) > _CLASSES_LISTED)),
        ("tiers", " → ".join([*front, ensemble])),
    ]
    if backbone := manifest.backbone:
        rows.append(("backbone", f"{backbone.name}, {backbone.layers} layers; its licence is {backbone.licence}"))
    if found is None:
        print_table([*rows, ("thresholds", f"none yet: run `vedette calibrate {bundle} --known DATA`")])
        return
    if found.exit_budget:
        early_exit = f"on, fitted to change at most {found.exit_budget:.2%} of decisions"
        early_exit += f"; the scout settles {found.scout_rule.settled:.0%} of known frames" if found.scout_rule else ""
    elif manifest.scout:
        early_exit = "off: calibrated with no budget for it, or on too few frames to try the scout"
    elif manifest.fusion:
        early_exit = "not possible: weighted fusion needs every member's logits"
    else:
        early_exit = (
            "off: calibrated with no budget for it" if len(manifest.members) > 1 else "not possible: one member"
        )
    rows += [
        ("thresholds", ", ".join(f"{check} ≥ {value:.4g}" for check, value in found.thresholds.items())),
        ("calibrated", f"on {found.frames:,} frames, with {found.backend} {found.precision}"),
        ("early exit", early_exit),
    ]
    if earlier:
        rows.append(("can restore", ", ".join(f"{each['id']} (keep {each['keep']:g})" for each in earlier)))
    print_table(rows)
    print_verdict(opened)


def evaluate(
    bundle: BundlePath,
    known: TestKnown,
    unknown: TestUnknown = None,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE.html", help="Also write a page with charts and every mistake.")
    ] = None,
    as_json: AsJson = False,
    backend: BackendName = None,
    precision: PrecisionName = None,
    early_exit: EarlyExit = True,
) -> None:
    """Measure accuracy and rejection, and what other keeps would give, on frames that the bundle has not seen."""
    import msgspec

    from vedette.engines import build
    from vedette.evaluation import findings, tables
    from vedette.evaluation.evaluate import Evaluation
    from vedette.evaluation.frame_sets import FrameSets

    if report:
        from vedette.evaluation.report import write  # now, so that a missing extra does not waste the run

    with build.load(bundle, backend, precision, early_exit=early_exit) as cascade:
        sets = FrameSets(known, unknown or [], cascade.bundle.manifest.frame)
        evaluation = Evaluation(cascade, sets.known, sets.unknown)
    summary, found = evaluation.summary(), findings.of(evaluation, sets)
    if report:  # first, so that a closed pipe does not cost it
        write(evaluation, sets, summary, found, report)
    if as_json:
        print_json(msgspec.structs.asdict(summary) | msgspec.structs.asdict(found))
    else:
        print_table(tables.headline(summary))
        for table in (tables.keeps(found), *tables.details(summary, found)):
            print_titled(table, _ROWS_LISTED)
    print_warnings(found.warnings)


def bench(
    bundle: BundlePath,
    frames: Annotated[
        Path | None, typer.Option(metavar="DATA", help="By default, the bundle's reference frames.")
    ] = None,
    seconds: Annotated[float, typer.Option(min=0.01, max=60, help="For each measurement.")] = 1.0,
    plot: Annotated[Path | None, typer.Option(metavar="FILE.png", help="Draw latency against load.")] = None,
    as_json: AsJson = False,
    backend: BackendName = None,
    precision: PrecisionName = None,
    early_exit: EarlyExit = True,
) -> None:
    """Time the tiers, batch sizes, and a real server under load, on this device."""
    from vedette.benchmark import measure
    from vedette.runtime.backends.base import EngineOptions

    if plot:
        from vedette.benchmark.plot import write  # now, so that a missing extra does not waste the run

    results = measure.run(bundle, frames, seconds, EngineOptions(backend, precision, early_exit=early_exit))
    if plot:
        write(results, plot)
    if as_json:
        print_json(results)
    else:
        served = f"{results.served_frames_per_s:,.0f} frames/s; {results.served_round_trip_ms:.2f} ms one at a time"
        workload = f"{results.frames:,} distinct, needing {results.members_per_frame:.2f} members each"
        print_table(
            [
                *results.hardware.items(),
                ("engines", ", ".join(results.engines)),
                ("frames", workload),
                ("ZeroMQ", served),
            ]
        )
        print_table([(tier, f"{us:.1f}") for tier, us in results.tier_us_per_frame.items()], ["tier", "µs a frame"])
        print_table(
            [(str(each.batch), f"{each.frames_per_s:,.0f}", f"{each.median_ms:.2f}") for each in results.batches],
            ["batch", "frames/s", "median ms"],
        )
        print_table(
            [
                (
                    f"{each.offered_per_s:,.0f}",
                    f"{each.answered_per_s:,.0f}",
                    *(f"{ms:.2f}" for ms in (each.p50_ms, each.p95_ms, each.p99_ms)),
                )
                for each in results.loads
            ],
            ["offered frames/s", "answered frames/s", "p50 ms", "p95 ms", "p99 ms"],
        )
