"""The residuals of bundle adjustment, and their sparse Jacobian in compressed rows."""

import numpy as np

import symtensor as st


def arguments(given):
    n, m, p = given["n"], given["m"], given["p"]
    cameras, points = np.tile(given["cam"], (n, 1)), np.tile(given["x"], (m, 1))
    weights, features = np.full(p, given["w"]), np.tile(given["feat"], (p, 1))
    index = np.arange(p, dtype=np.int32)
    return cameras, points, weights, features, index % n, index % m


def output(function, result):
    """The protocol asks for the ends of the arrays only."""
    if function == "jacobian":
        return {name: np.append(array[:30], array[-1]) for name, array in result.items()}
    errors, penalties = result
    return {
        "reproj_error": {"elements": errors[0], "repeated": len(errors)},
        "w_err": {"element": penalties[0], "repeated": len(penalties)},
    }


def rotate(rotation, x):
    """Rodrigues' formula."""
    square = rotation @ rotation
    if square == 0:
        return x + np.cross(rotation, x)
    angle = np.sqrt(square)
    axis, cosine = rotation / angle, np.cos(angle)
    return x * cosine + np.cross(axis, x) * np.sin(angle) + axis * (axis @ x) * (1 - cosine)


def error(camera, point, weight, feature):
    x = rotate(camera[:3], point - camera[3:6])
    image = x[:2] / x[2]
    square = image @ image
    distortion = 1 + camera[9] * square + camera[10] * square**2
    return weight * (image * distortion * camera[6] + camera[7:9] - feature)


def penalty(weight):
    return 1 - weight**2


def objective(cameras, points, weights, features, camera_of, point_of):
    errors = st.vmap(st.jit(error))(cameras[camera_of], points[point_of], weights, features)
    return errors, penalty(weights)


def jacobian(cameras, points, weights, features, camera_of, point_of):
    n, m, p = len(cameras), len(points), len(weights)
    by_camera, by_point, by_weight = st.vmap(st.jacobian(error, argnums=(0, 1, 2)))(
        cameras[camera_of], points[point_of], weights, features
    )
    blocks = np.concatenate([by_camera, by_point, by_weight[:, :, None]], axis=2)

    weight_columns = 11 * n + 3 * m + np.arange(p, dtype=np.int32)
    columns = np.hstack(
        [
            11 * camera_of[:, None] + np.arange(11, dtype=np.int32),
            11 * n + 3 * point_of[:, None] + np.arange(3, dtype=np.int32),
            weight_columns[:, None],
        ]
    )
    row = st.arange(3 * p + 1, dtype=np.int32)
    return {
        "rows": np.minimum(15 * row, 28 * p + row),
        "cols": np.concatenate([np.stack([columns, columns], axis=1).ravel(), weight_columns]),
        "vals": np.concatenate([blocks.ravel(), st.vmap(st.grad(penalty))(weights)]),
    }
