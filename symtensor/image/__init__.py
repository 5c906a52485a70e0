"""Resampling, correlation, suppression of boxes and random augmentation."""

from symtensor.image.augmentation import augment as augment
from symtensor.image.correlation import patch_correlation as patch_correlation
from symtensor.image.perturbing import (
    random_crop as random_crop,
    random_erase as random_erase,
    random_flip as random_flip,
    random_shift as random_shift,
)
from symtensor.image.resizing import interpolate as interpolate
from symtensor.image.shifting import shift as shift
from symtensor.image.suppression import nms as nms, nms_detections as nms_detections
from symtensor.image.warping import (
    affine_grid as affine_grid,
    grid_sample as grid_sample,
    warp_by_flow as warp_by_flow,
)
from symtensor.namespace import publish

publish(globals())
