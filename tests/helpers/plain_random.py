"""The streams of st.random in Python's own numbers, one element at a time."""

import itertools
import math

import numpy as np

WORD, BLOCK = 2**32 - 1, 2**64 - 1


def threefry(key, counter):
    keys = [key & WORD, key >> 32]
    keys.append(keys[0] ^ keys[1] ^ 0x1BD11BDA)
    a, b = counter & WORD, counter >> 32
    distances = itertools.cycle([13, 15, 26, 6, 17, 29, 16, 24])
    for injection in range(6):
        a = (a + keys[injection % 3]) & WORD
        b = (b + keys[(injection + 1) % 3] + injection) & WORD
        for distance in itertools.islice(distances, 4 if injection < 5 else 0):
            a = (a + b) & WORD
            b = ((b << distance) & WORD | b >> (32 - distance)) ^ a
    return b << 32 | a


def key(seed):
    return threefry(0x243F6A8885A308D3, int(seed) & BLOCK)


def child(parent, number):
    return threefry(parent ^ BLOCK, int(number) & BLOCK)


def block(key, i, stream=0):
    return threefry(key, stream << 56 | i)


def uniform(key, i, stream=0):
    return (block(key, i, stream) >> 11) / 2**53


def positive_uniform(key, i, stream=0):
    return (block(key, i, stream) >> 11 | 1) / 2**53


def normal(key, i):
    radius = math.sqrt(-2 * math.log(positive_uniform(key, i)))
    return radius * math.cos(2 * math.pi * uniform(key, i, 1))


def exponential(key, i):
    return -math.log1p(-positive_uniform(key, i))


def integer(key, i, low, high):
    span = int(high) - int(low)
    fraction = block(key, i) << 64 | (block(key, i, 1) if span >= 2**32 else 0)
    return int(low) + (span * fraction >> 128)


def gamma(key, i, shape):
    d = (shape + 1 if shape < 1 else shape) - 1 / 3
    for attempt in itertools.count():
        own = child(key, attempt)
        x = normal(own, i)
        v = (1 + x / math.sqrt(9 * d)) ** 3
        if v > 0 and math.log(positive_uniform(own, i, 2)) <= x * x / 2 + d * (1 - v + math.log(v)):
            return d * v * (positive_uniform(key, i) ** (1 / shape) if shape < 1 else 1)


def array(draw, key, shape, *parameters):
    columns = [np.broadcast_to(x, shape).ravel().tolist() for x in parameters]
    values = [draw(key, i, *(x[i] for x in columns)) for i in range(math.prod(shape))]
    return np.reshape(values, shape)
