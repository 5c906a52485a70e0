"""The cost of k-means, and Newton's step for its centroids."""

import numpy as np

import symtensor as st


def arguments(given):
    return np.array(given["points"]), np.array(given["centroids"])


def cost(points, centroids):
    return ((points[:, None] - centroids) ** 2).sum(axis=2).min(axis=1).sum()


def dir(points, centroids):
    gradient = st.grad(cost(points, centroids), centroids)
    # The Hessian is diagonal, so its product with ones is that diagonal.
    return gradient / st.jvp(gradient, centroids, np.ones(centroids.shape))
