"""The CUDA target: a schedule of launches, their C++ text, and the driver that issues them."""
