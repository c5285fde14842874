"""An autoencoder's pictures when no engine at hand gives them."""

from contextlib import closing

from vedette.bundle import Bundle
from vedette.engines.derive import network
from vedette.images import Pixels
from vedette.runtime.backends.base import Backend
from vedette.runtime.monitor.pictures import Reconstruction, run_autoencoder


def from_graph(bundle: Bundle, backend: type[Backend], frames: Pixels) -> list[Reconstruction]:
    """With an FP32 engine built for the purpose. Empty if the bundle has no autoencoder."""
    manifest = bundle.manifest
    tier = next((tier for tier in manifest.tiers if manifest.reconstruction_error in tier.checks), None)
    if not (tier and len(frames)):
        return []
    graph = network(bundle, tier.graphs[0]).SerializeToString()
    with closing(backend.for_probing(bundle.manifest.frame.shape, [1])) as opened:
        return run_autoencoder(opened, opened.load(opened.compile(graph)), frames)
