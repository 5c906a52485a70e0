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
    errors = np.empty((len(weights), 2))
    for i, (camera, point) in enumerate(zip(camera_of, point_of, strict=True)):
        errors[i] = error(cameras[camera], points[point], weights[i], features[i])
    return errors, penalty(weights)


def jacobian(cameras, points, weights, features, camera_of, point_of):
    n, m, p = len(cameras), len(points), len(weights)
    slopes = st.jacobian(error, argnums=(0, 1, 2))
    weight_columns = 11 * n + 3 * m + st.arange(p, dtype=np.int32)
    blocks, columns = np.empty((p, 2, 15)), np.empty((p, 2, 15), np.int32)
    for i, (camera, point) in enumerate(zip(camera_of, point_of, strict=True)):
        blocks[i] = np.column_stack(slopes(cameras[camera], points[point], weights[i], features[i]))
        columns[i] = np.hstack(
            [11 * camera + np.arange(11), 11 * n + 3 * point + np.arange(3), weight_columns[i]]
        )
    row = st.arange(3 * p + 1, dtype=np.int32)
    return {
        "rows": np.minimum(15 * row, 28 * p + row),
        "cols": np.append(columns, weight_columns),
        "vals": np.append(blocks, st.vmap(st.grad(penalty))(weights)),
    }
