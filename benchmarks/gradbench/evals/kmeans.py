"""The cost of k-means, and Newton's step for its centroids."""

import numpy as np

import symtensor as st


def arguments(given):
    return np.array(given["points"]), np.array(given["centroids"])


def cost(points, centroids):
    # The gradient of `min` would visit every pair of a point and a centroid.
    nearest = ((points[:, None] - centroids) ** 2).sum(axis=2).argmin(axis=1)
    return ((points - centroids[nearest]) ** 2).sum()


def dir(points, centroids):
    gradient = st.grad(cost(points, centroids), centroids)
    # The Hessian is diagonal, so its product with ones is that diagonal.
    return gradient / st.jvp(gradient, centroids, np.ones(centroids.shape))
