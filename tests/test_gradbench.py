"""Our tool for GradBench, through its protocol, against SciPy, closed forms and differences."""

import json

import numpy as np
import pytest
from scipy import special, stats
from scipy.spatial.transform import Rotation

import symtensor as st
from benchmarks.gradbench import tool
from benchmarks.gradbench.evals import ba, gmm, ht, lstm

extended = pytest.mark.extended


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def send(**message):
    line = json.dumps({"id": 7, **message}, default=lambda array: array.tolist())
    return json.loads(tool.respond(json.loads(line)))


def ask(module, function, **given):
    response = send(kind="evaluate", module=module, function=function, input=given)
    assert response["success"], response["error"]
    return response["output"]


def differences(fn, x, h=1e-6):
    """The Jacobian of `fn` by the flattened `x`, which is its last axis."""
    steps = h * np.eye(x.size).reshape(-1, *x.shape)
    return np.stack([(fn(x + step) - fn(x - step)) / (2 * h) for step in steps], axis=-1)


def assert_close(actual, expected, tolerance=1e-10):
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


def test_the_protocol():
    assert send(kind="start") == {"id": 7, "tool": "symtensor"}
    assert send(kind="analysis") == {"id": 7}
    assert send(kind="define", module="hello")["success"]
    assert not send(kind="define", module="absent")["success"]
    assert send(kind="evaluate", module="hello", function="double", input=4)["output"] == 8
    assert not send(kind="evaluate", module="hello", function="double", input=np.nan)["success"]


def test_lse(rng):
    given = {"x": rng.random(5), "min_runs": 3}
    response = send(kind="evaluate", module="lse", function="gradient", input=given)
    assert_close(response["output"], special.softmax(given["x"]))
    assert [timing["name"] for timing in response["timings"]] == ["prepare"] + 3 * ["evaluate"]


def test_llsq(rng):
    x, t = rng.random(6), np.linspace(-1, 1, 10)
    powers = np.vander(t, 6, increasing=True)
    assert_close(ask("llsq", "gradient", x=x, n=10), powers.T @ (powers @ x - np.sign(t)))


def test_ode(rng):
    # The last element is a polynomial of degree 4 in time, for which the steps are exact.
    x = rng.random(4)
    assert_close(ask("ode", "gradient", x=x, s=7), x.prod() * 2**4 / 24 / x)


def test_kmeans(rng):
    points = rng.random((40, 3))
    centroids = points[:4]
    nearest = np.linalg.norm(points[:, None] - centroids, axis=2).argmin(axis=1)
    means = [points[nearest == j].mean(axis=0) for j in range(4)]
    assert_close(ask("kmeans", "dir", points=points, centroids=centroids), centroids - means)


@extended
def test_det(rng):
    a = rng.random((5, 5))
    cofactors = np.linalg.det(a) * np.linalg.inv(a).T
    assert_close(ask("det", "gradient", A=a.ravel(), ell=5), cofactors.ravel())


@extended
def test_gmm(rng):
    shapes = {"alpha": 2, "mu": (2, 3), "q": (2, 3), "l": (2, 3)}
    params = {name: rng.random(shape) for name, shape in shapes.items()}
    x, m, gamma = rng.random((9, 3)), 2, 0.7
    density, prior = 0, 0
    weights = special.softmax(params["alpha"])
    for weight, mu, q, low in zip(weights, params["mu"], params["q"], params["l"], strict=True):
        factor = np.diag(np.exp(q)) + np.array([[0, 0, 0], [low[0], 0, 0], [*low[1:], 0]])
        precision = factor.T @ factor
        density += weight * stats.multivariate_normal(mu, np.linalg.inv(precision)).pdf(x)
        prior += stats.wishart(3 + m + 1, np.eye(3) / gamma**2).logpdf(precision)
    assert_close(gmm.objective(params, x, m, gamma), np.log(density).sum() + prior)

    for name, slope in ask("gmm", "jacobian", **params, x=x, m=m, gamma=gamma).items():
        expected = differences(
            lambda value, name=name: gmm.objective(params | {name: value}, x, m, gamma),
            params[name],
        )
        assert_close(np.ravel(slope), expected, 1e-6)


@extended
def test_lstm(rng):
    main, extra, state, text = (rng.random(shape) for shape in [(4, 12), (3, 3), (4, 3), (20, 3)])
    by_main = differences(lambda main: lstm.objective(main, extra, state, text), main)
    by_extra = differences(lambda extra: lstm.objective(main, extra, state, text), extra)
    slope = ask(
        "lstm", "jacobian", main_params=main, extra_params=extra, state=state, sequence=text
    )
    assert_close(slope, [*by_main, *by_extra], 1e-8)


@extended
def test_ba(rng):
    from scipy.sparse import csr_array

    n, m, p = 3, 4, 9
    cameras, points, weights = rng.random((n, 11)), 3 + rng.random((m, 3)), rng.random(p)
    cameras[:, :3] /= 4
    cameras[0, :3] = 0
    features = rng.random((p, 2))
    camera_of, point_of = (rng.integers(size, size=p, dtype=np.int32) for size in (n, m))
    rotation = cameras[1, :3]
    assert_close(ba.rotate(rotation, points[0]), Rotation.from_rotvec(rotation).apply(points[0]))

    def residuals(flat):
        cameras, points, weights = np.split(flat, [11 * n, 11 * n + 3 * m])
        seen = cameras.reshape(n, 11)[camera_of], points.reshape(m, 3)[point_of]
        return np.append(list(map(ba.error, *seen, weights, features)), ba.penalty(weights))

    found = st.jit(ba.jacobian)(cameras, points, weights, features, camera_of, point_of)
    assert found["rows"].dtype == found["cols"].dtype == np.int32
    expected = differences(residuals, np.concatenate([cameras.ravel(), points.ravel(), weights]))
    assert_close(csr_array((found["vals"], found["cols"], found["rows"])).toarray(), expected, 1e-6)


@extended
def test_ht(rng):
    model = {
        "parents": np.arange(-1, 21) // 2,
        "base_relatives": rng.random((22, 4, 4)) / 2,
        "inverse_base_absolutes": rng.random((22, 4, 4)),
        "base_positions": rng.random((8, 4)),
        "weights": rng.random((8, 22)),
        "triangles": rng.integers(8, size=(6, 3)),
        "is_mirrored": True,
    }
    theta, us = rng.random(26), rng.random((5, 2))
    data = {
        "model": model,
        "correspondences": rng.integers(6, size=5),
        "points": rng.random((5, 3)),
    }
    by_theta = differences(lambda theta: ht.objective(theta, us, *data.values()), theta)
    by_us = differences(lambda us: ht.objective(theta, us, *data.values()), us)
    expected = np.hstack([by_us.reshape(15, 5, 2).sum(axis=1), by_theta])
    assert_close(ask("ht", "jacobian", theta=theta, us=us, data=data), expected, 1e-6)


@extended
def test_particle():
    def crossing(w):
        charges, x, velocity = np.array([[10, 10 - w], [10, 0]]), np.array([0, 8]), [0.75, 0]
        while x[1] + 0.1 * velocity[1] > 0:
            force = sum((x - charge) / np.linalg.norm(x - charge) ** 3 for charge in charges)
            x, velocity = x + 0.1 * np.array(velocity), velocity + 0.1 * force
        return x[0] - x[1] / velocity[1] * velocity[0]

    w = ask("particle", "fr", w=0)
    assert crossing(w - 1e-4) * crossing(w + 1e-4) < 0


@extended
def test_saddle():
    assert_close(ask("saddle", "rf", start=[1, 1]), np.zeros(4), 1e-4)
