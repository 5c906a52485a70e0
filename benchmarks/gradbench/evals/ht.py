"""The distances from measured points to a skinned model of a hand, and their Jacobian."""

import numpy as np

import symtensor as st


def arguments(given):
    data = given["data"]
    model = {name: np.array(value) for name, value in data["model"].items() if name != "bone_names"}
    us = np.array(given["us"]) if len(given["us"]) else None
    measured = np.array(data["correspondences"]), np.array(data["points"])
    return np.array(given["theta"]), us, model, *measured


def turns(angles, i, j):
    """A 4 by 4 rotation from axis i towards axis j for each angle."""
    plane, quarter = np.zeros((2, 4, 4))
    plane[i, i] = plane[j, j] = quarter[j, i] = 1
    quarter[i, j] = -1
    angles = angles[:, None, None]
    return np.eye(4) - plane + np.cos(angles) * plane + np.sin(angles) * quarter


def rotation(vector):
    """Rodrigues' formula."""
    angle = np.linalg.norm(vector)
    if angle < 1e-4:
        return np.eye(3)
    cross = np.cross(np.eye(3), vector / angle)
    return np.eye(3) + np.sin(angle) * cross + (1 - np.cos(angle)) * cross @ cross


def vertices(theta, model):
    # A finger has four bones. The second bends and spreads, and the last two only bend.
    bones, fingers = len(model["parents"]), theta[6:].reshape(5, 4)
    bend, spread = np.zeros(bones), np.zeros(bones)
    second = 2 + 4 * np.arange(5)
    bend[second[:, None] + np.arange(3)] = fingers[:, [0, 2, 3]]
    spread[second] = fingers[:, 1]

    poses = model["base_relatives"] @ turns(spread, 0, 1) @ turns(bend, 1, 2)
    for bone, parent in enumerate(model["parents"]):
        if parent >= 0:
            poses[bone] = poses[parent] @ poses[bone]

    mirror = np.array([-1.0 if model["is_mirrored"] else 1.0, 1.0, 1.0])
    transforms = (rotation(theta[:3]) * mirror) @ (poses @ model["inverse_base_absolutes"])[:, :3]
    blended = (model["weights"] @ transforms.reshape(bones, 12)).reshape(-1, 3, 4)
    return (blended * model["base_positions"][:, None]).sum(axis=2) + theta[3:6]


def objective(theta, us, model, correspondences, points):
    positions = vertices(theta, model)
    if us is None:
        return (points - positions[correspondences]).ravel()
    a, b, c = (positions[model["triangles"][correspondences, i]] for i in range(3))
    u, v = us[:, :1], us[:, 1:]
    return (points - (u * a + v * b + (1 - u - v) * c)).ravel()


def jacobian(theta, us, *data):
    errors = objective(theta, us, *data)
    by_theta = st.jacobian(errors, theta)
    if us is None:
        return by_theta
    # A point depends on its own row of `us` alone, so one direction serves all the points.
    by_us = [st.jvp(errors, us, st.broadcast_to(unit, us.shape)) for unit in np.eye(2)]
    return np.column_stack([*by_us, by_theta])
