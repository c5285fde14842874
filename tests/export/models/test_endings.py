import numpy as np
import pytest

from tests.export.models.onnx_files import BIAS, DENSE, PIXELS, TRUNK, features_of, imported, save
from vedette.errors import InputError

FEATURES = features_of(PIXELS / 255)
LOGITS = FEATURES @ DENSE + BIAS
LAYER = "z = Gemm(f, dense, bias)"
SPELT_OUT = "m = ReduceMax<axes=[1]>(z) d = Sub(z, m) e = Exp(d) s = ReduceSum(e, one) y = Div(e, s)"
AS_KERNEL = DENSE.T[..., None, None]


@pytest.mark.parametrize(
    ("ending", "gives", "expected"),
    [
        (f"{LAYER} y = LogSoftmax(z)", "float[1,4] y", LOGITS),
        (f"{LAYER} y = Sigmoid(z)", "float[1,4] y", LOGITS),
        (f"{LAYER} {SPELT_OUT}", "float[1,4] y", LOGITS),
        (f"{LAYER} s = Softmax(z) y = Squeeze(s)", "float[4] y", LOGITS),
        (f"{LAYER} y = ArgMax<axis=1>(z)", "int64[1,1] y", LOGITS),
        (f"{LAYER} s = Softmax(z) v, y = TopK(s, one)", "float[1,1] v, int64[1,1] y", LOGITS),
        (f"{LAYER} t = Div(z, two) y = Softmax(t)", "float[1,4] y", LOGITS / 2),
        ("m = MatMul(f, dense) y = Add(bias, m)", "float[1,4] y", LOGITS),
        ("m = Conv(p, filters, bias) y = Softmax<axis=1>(m)", "float[1,4,1,1] y", LOGITS),
        ("m = Conv(r, filters, bias) y = GlobalAveragePool(m)", "float[1,4,1,1] y", LOGITS),
        (f"{LAYER} y = Softmax(z)", "float[1,8] f, float[1,4] y, float[1,4] z", LOGITS),
    ],
)
def test_the_logits_and_the_features_are_found(tmp_path, ending, gives, expected):
    file = save(tmp_path, f"{TRUNK} {ending}", gives=gives, one=[1], two=2.0, filters=AS_KERNEL)
    logits, magnitude, _ = imported(file, tmp_path)
    np.testing.assert_allclose(logits, expected, atol=1e-5)
    np.testing.assert_allclose(magnitude, np.linalg.norm(FEATURES, axis=1), 1e-5)


@pytest.mark.parametrize("last", ["Sigmoid", "Identity"])
def test_one_output_is_two_classes(tmp_path, last):
    file = save(tmp_path, f"{TRUNK} z = MatMul(f, dense) y = {last}(z)", gives="float[1,1] y", dense=DENSE[:, :1])
    odds = np.exp(imported(file, tmp_path, classes=["no", "yes"])[0])
    np.testing.assert_allclose(odds[:, 1] / odds.sum(1), 1 / (1 + np.exp(-FEATURES @ DENSE[:, 0])), 1e-5)


def test_two_averaged_heads_have_the_features_of_both(tmp_path):
    body = f"{TRUNK} {LAYER} g = Sqrt(f) other = MatMul(g, dense) s = Add(z, other) y = Div(s, two)"
    logits, magnitude, _ = imported(save(tmp_path, body, two=2.0), tmp_path)
    np.testing.assert_allclose(logits, (LOGITS + FEATURES**0.5 @ DENSE) / 2, atol=1e-5)
    np.testing.assert_allclose(magnitude, np.linalg.norm(np.hstack([FEATURES, FEATURES**0.5]), axis=1), 1e-5)


def test_of_two_heads_the_user_names_one(tmp_path):
    body = f"{TRUNK} aux = MatMul(f, dense) y = Gemm(f, other, bias)"
    file = save(tmp_path, body, gives="float[1,4] aux, float[1,4] y", other=-DENSE)
    for wanted in (None, "typo"):
        with pytest.raises(InputError, match=r"\['aux', 'y'\]"):
            imported(file, tmp_path, logits=wanted)
    np.testing.assert_allclose(imported(file, tmp_path, logits="y")[0], BIAS - FEATURES @ DENSE, atol=1e-5)


@pytest.mark.parametrize(
    ("ending", "cause"),
    [
        ("y = LayerNormalization(f, scale)", "ends in LayerNormalization.*--backbone"),
        ("s = Add(r, x8) y = GlobalAveragePool(s)", "ends in Add"),  # as a ResNet with no head does
        (f"{LAYER} s = Sigmoid(z) y = Sub(two, s)", "ends in Sigmoid"),
        ("y = Conv(r, filters)", r"shape \[1, 4, 4, 6\]"),
    ],
)
def test_what_is_no_classifier_is_refused(tmp_path, ending, cause):
    body = f"{TRUNK} x8 = Conv<pads=[0,0,0,0]>(x, other) {ending}"
    file = save(tmp_path, body, two=2.0, filters=AS_KERNEL, scale=np.ones(8), other=np.ones((8, 3, 1, 1)))
    with pytest.raises(InputError, match=cause):
        imported(file, tmp_path)
