"""What to try when INT8 loses too much: finer ranges first, and then fewer layers."""

import logging
from collections.abc import Iterator

from vedette.bundle import ENSEMBLE_CHECKS, FRAMES, SCOUT, Bundle, Check, Ranges
from vedette.calibration import ranges, sensitivity
from vedette.engines.derive import network
from vedette.export.passes.int8 import has_channels
from vedette.images import Pixels
from vedette.runtime.backends.base import Backend

log = logging.getLogger(__name__)

_NOISE_LEFT = 0.35, 0.1  # of the squared error with every layer in INT8


class Plans:
    """`ranges` is the current plan. The frames are in random order."""

    def __init__(
        self, bundle: Bundle, known: Pixels, others: Pixels, backend: type[Backend], measured: dict[str, Ranges]
    ) -> None:
        log.info("measuring INT8 ranges")
        self._bundle, self._known, self._others, self._backend = bundle, known, others, backend
        self.ranges = ranges.measure(bundle, known, backend, others, measured)
        self._finer = self._for_the_ensemble()

    def advance(self, failed: Check) -> bool:
        """To a plan that may mend this check. False if none is left."""
        if failed in ENSEMBLE_CHECKS:
            changes = next(self._finer, {})
        else:  # a guard's, or one of the scout's estimates
            tiers = self._bundle.manifest.tiers
            tier = max(tiers, key=lambda tier: (failed in tier.checks, tier.kind == SCOUT))
            changes = {each.name: {} for each in tier.graphs if self.ranges[each.name]}
        if not changes or not any((self.ranges | changes).values()):
            return False
        self.ranges = self.ranges | changes
        return True

    def _for_the_ensemble(self) -> Iterator[dict[str, Ranges]]:
        """Changes to the members, and to the tiers that they read."""
        bundle, style = self._bundle, self._backend.int8_style
        tiers = [bundle.manifest.tiers[-1]]
        while tiers[0].reads != FRAMES:
            tiers.insert(0, next(tier for tier in bundle.manifest.tiers if tier.kind == tiers[0].reads))
        graphs = [(tier, each) for tier in tiers for each in tier.graphs if self.ranges[each.name]]
        if plain := [(tier, each) for tier, each in graphs if not has_channels(self.ranges[each.name])]:
            pools = self._known, self._others
            yield {each.name: ranges.of_graph(bundle, tier, each, pools, self._backend, True) for tier, each in plain}
        whole = {each: self.ranges[each.name] for each in tiers[0].graphs if self.ranges[each.name]}
        if not style or not whole:
            return
        shares = {
            each: sensitivity.noise_shares(network(bundle, each), found, self._known, self._backend, style)
            for each, found in whole.items()
        }
        for noise_left in _NOISE_LEFT:
            plan = {each.name: sensitivity.without_noisiest(whole[each], shares[each], noise_left) for each in whole}
            if any(name in plan[each.name] for each in whole for name in shares[each]):
                yield plan
