"""Products, factorisations and decompositions of matrices in memory."""
