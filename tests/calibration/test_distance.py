import numpy as np
import onnx_ir as ir
import pytest
from scipy.spatial.distance import cdist

from vedette.calibration import held_out
from vedette.calibration.distance import Distance
from vedette.data.datasets import Dataset
from vedette.export import graphs
from vedette.runtime.backends.onnxruntime import open_session
from vedette.runtime.cascade.fusion import Votes
from vedette.runtime.cascade.outcome import Scorecard


def clusters(count, size, seed):
    fixed, rng = np.random.default_rng(0), np.random.default_rng(seed)
    centres, mixing = fixed.normal(size=(4, size)), fixed.normal(size=(size, size)) / size**0.5
    labels = np.arange(count) % 4
    return (centres[labels] + rng.normal(size=(count, size)) @ mixing).astype(np.float32), labels


@pytest.mark.parametrize(("count", "size"), [(40, 100), (200, 20)])
def test_it_is_the_mahalanobis_distance_under_a_shrunk_covariance(count, size):
    (features, labels), (new, _) = clusters(count, size, 1), clusters(30, size, 2)
    unit, new_unit = (each / np.linalg.norm(each, axis=1, keepdims=True) for each in (features, new))
    centres = np.array([unit[labels == label].mean(axis=0) for label in range(4)])
    covariance = np.cov((unit - centres[labels]).T, bias=True)
    ridge = (1 + 0.5 * size / count) * np.trace(covariance) / size
    expected = cdist(new_unit, centres, "mahalanobis", VI=np.linalg.inv(covariance / ridge + np.eye(size))) ** 2
    assert Distance.fit(features, labels).read(new).squared == pytest.approx(expected, rel=2e-3)


@pytest.mark.parametrize("count", [4, 80])
def test_its_graph_gives_what_numpy_does(count):
    distance, (new, _) = Distance.fit(*clusters(count, 30, 1)), clusters(9, 30, 2)
    new[0] = 0
    build = graphs.Builder.taking("features", ir.DataType.FLOAT, [30])
    model = build.finish(graphs.as_batch(distance.add_to(build, build.graph.inputs[0])[1], ir.DataType.FLOAT, 1))
    (closeness,) = open_session(model.SerializeToString()).run(None, {"features": new})
    assert closeness[:, 0] == pytest.approx(distance.read(new).closeness, abs=1e-3)


def test_folds_keep_groups_whole_and_never_take_a_whole_class():
    labels, groups = np.repeat([0, 1, 2], [60, 6, 5]), np.r_[np.arange(60) // 3, [30] * 3, [31] * 3, [40] * 5]
    folds = held_out.folds_of(Dataset(None, np.zeros(71), labels, list("abc"), groups), seed=0)
    assert all(len(set(folds[groups == group])) == 1 for group in groups)
    assert np.bincount(folds[labels == 0]).tolist() == [6] * 10
    assert len(set(folds[labels == 1])) == 2
    assert (folds[labels == 2] == -1).all()


@pytest.mark.parametrize("rounding", [0, 0.4])
def test_held_out_scores_are_those_of_new_frames_even_through_noisy_engines(rounding):
    (features, labels), (new, _), rng = clusters(200, 300, 1), clusters(2000, 300, 2), np.random.default_rng(3)
    folds = np.arange(200) // 4 % held_out.FOLDS
    fits = held_out.distances(features, labels, folds)
    fitted, unseen, sensitivity = held_out.closeness_columns(fits, features, folds)[:, :, None]

    def served(each):
        return fits[-1].read((each + rounding * rng.normal(size=each.shape)).astype(np.float32)).closeness

    def votes(closeness):
        return Votes(np.zeros((200, 1, 4), np.float32), np.zeros((200, 1), np.float32), closeness)

    card = Scorecard({"familiarity": np.zeros(200)}, labels)
    correction = held_out.HeldOut(votes(fitted), votes(unseen), sensitivity)
    _, corrected = correction.applied(card, votes(served(features)[:, None]))
    assert (served(new) >= np.quantile(served(features), 0.1)).mean() < 0.1
    assert 0.85 < (served(new) >= np.quantile(corrected.closeness, 0.1)).mean() < 0.97
