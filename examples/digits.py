"""A small convolutional network learns to read handwritten digits.

The 1,797 images of 8 by 8 pixels are from E. Alpaydin and C. Kaynak's Optical Recognition of
Handwritten Digits, by way of scikit-learn. A quarter of them are held out.
"""

import numpy as np
from sklearn.datasets import load_digits

import symtensor as st

EPOCHS, BATCH = 20, 32
rng = np.random.default_rng(0)


def layer(name, *shape):
    """A weight, scaled for relu by its number of inputs, and a bias."""
    weight = rng.normal(0, np.sqrt(2 / np.prod(shape[1:])), shape).astype("float32")
    return st.shared(weight, f"w_{name}"), st.shared(np.zeros(shape[0], "float32"), f"b_{name}")


layers = [layer("first", 16, 1, 3, 3), layer("second", 32, 16, 3, 3), layer("out", 10, 32 * 4 * 4)]
images, labels = st.tensor("images", ("N", 1, 8, 8), "float32"), st.vector("labels", "N", "int64")

hidden = images
for weight, bias in layers[:-1]:
    hidden = st.nn.relu(st.nn.conv(hidden, weight, bias, padding="same"))
pooled = st.nn.max_pool(hidden, 2)
logits = st.nn.linear(pooled.reshape(pooled.shape[0], 32 * 4 * 4), *layers[-1])
loss = st.nn.cross_entropy(logits, labels)

updates = st.optim.adam(layers, st.grad(loss, layers), lr=0.003)
train = st.function([images, labels], loss, updates=updates)
read = st.function([images], logits.argmax(1))

digits = load_digits()
pixels, truth = (digits.images[:, None] / 16).astype("float32"), digits.target
held_out, training = np.split(rng.permutation(len(truth)), [len(truth) // 4])

print(f"{'epoch':5} {'loss':>8} {'held out':>9}")
for epoch in range(1, EPOCHS + 1):
    batches = np.array_split(rng.permutation(training), len(training) // BATCH)
    mean_loss = np.mean([train(pixels[batch], truth[batch]) for batch in batches])
    right = read(pixels[held_out]) == truth[held_out]
    print(f"{epoch:5} {mean_loss:8.4f} {right.mean():9.1%}", flush=True)

print(f"\n{right.sum()} of {right.size} held-out images are read correctly: {right.mean():.1%}")
