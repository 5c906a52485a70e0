"""Resampling, correlation, suppression of boxes and random augmentation."""

from symtensor.image.augmentation import augment
from symtensor.image.correlation import patch_correlation
from symtensor.image.perturbing import random_crop, random_erase, random_flip, random_shift
from symtensor.image.resizing import interpolate
from symtensor.image.shifting import shift
from symtensor.image.suppression import nms, nms_detections
from symtensor.image.warping import affine_grid, grid_sample, warp_by_flow

__all__ = [
    "affine_grid",
    "augment",
    "grid_sample",
    "interpolate",
    "nms",
    "nms_detections",
    "patch_correlation",
    "random_crop",
    "random_erase",
    "random_flip",
    "random_shift",
    "shift",
    "warp_by_flow",
]
