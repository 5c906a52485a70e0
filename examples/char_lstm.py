"""A character LSTM learns a text, and then writes in a compiled loop that draws each character.

The text is the file named on the command line, or else Abraham Lincoln's Gettysburg Address (1863),
which is in the public domain. That is short enough for the network to learn it largely by heart.
"""

import argparse
from pathlib import Path

import numpy as np

import symtensor as st

GETTYSBURG = """\
Four score and seven years ago our fathers brought forth on this continent, a new nation, conceived
in Liberty, and dedicated to the proposition that all men are created equal. Now we are engaged in a
great civil war, testing whether that nation, or any nation so conceived and so dedicated, can long
endure. We are met on a great battle-field of that war. We have come to dedicate a portion of that
field, as a final resting place for those who here gave their lives that that nation might live. It
is altogether fitting and proper that we should do this. But, in a larger sense, we can not dedicate
- we can not consecrate - we can not hallow - this ground. The brave men, living and dead, who
struggled here, have consecrated it, far above our poor power to add or detract. The world will
little note, nor long remember what we say here, but it can never forget what they did here. It is
for us the living, rather, to be dedicated here to the unfinished work which they who fought here
have thus far so nobly advanced. It is rather for us to be here dedicated to the great task
remaining before us - that from these honored dead we take increased devotion to that cause for
which they gave the last full measure of devotion - that we here highly resolve that these dead
shall not have died in vain - that this nation, under God, shall have a new birth of freedom - and
that government of the people, by the people, for the people, shall not perish from the earth.
""".replace("\n", " ")
WINDOW, BATCH, FEATURES, UNITS = 48, 16, 32, 128

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("file", nargs="?", type=Path, help="a text in UTF-8")
parser.add_argument("--steps", type=int, default=400, help="how many batches to train on")
options = parser.parse_args()
try:
    text = GETTYSBURG if options.file is None else options.file.read_text(encoding="utf-8")
except (OSError, UnicodeError) as error:
    parser.error(f"cannot read {options.file}: {error}")
if len(text) <= WINDOW:
    parser.error(f"the text needs more than {WINDOW} characters")
points, codes = np.unique([ord(character) for character in text], return_inverse=True)
alphabet = [chr(point) for point in points]
rng = np.random.default_rng(0)


def parameter(name, *shape, scale=UNITS**-0.5):
    return st.shared(rng.uniform(-scale, scale, shape).astype("float32"), name)


table = parameter("table", len(alphabet), FEATURES, scale=1)
w_ih, w_hh = parameter("w_ih", 4 * UNITS, FEATURES), parameter("w_hh", 4 * UNITS, UNITS)
layers = [(w_ih, w_hh, parameter("bias", 4 * UNITS), None)]
readout = parameter("w_out", len(alphabet), UNITS), parameter("b_out", len(alphabet))


def predict(characters, state=None):
    """The logits of what follows each of the characters, which have the shape (steps, batch)."""
    hidden, state = st.nn.lstm(st.nn.embedding(characters, table), state, layers)
    return st.nn.linear(hidden, *readout), state


windows = st.matrix("windows", WINDOW + 1, BATCH, "int64")
loss = st.nn.cross_entropy(predict(windows[:-1])[0], windows[1:], axis=-1)
params = [table, layers, readout]
grads = st.optim.clip_by_global_norm(st.grad(loss, params), 1.0)
train = st.function([windows], loss / np.log(2), updates=st.optim.adam(params, grads, 0.01))

shares = np.bincount(codes) / len(codes)
print(f"{len(text)} characters; their frequencies alone give {-shares @ np.log2(shares):.2f} bits")
recent = []
for done in range(1, options.steps + 1):
    starts = rng.integers(len(codes) - WINDOW, size=BATCH)
    recent.append(train(codes[np.arange(WINDOW + 1)[:, None] + starts]))
    if done % 50 == 0 or done == options.steps:
        print(f"step {done:5}: {np.mean(recent):.2f} bits a character in training", flush=True)
        recent.clear()

seed, prompt = st.scalar("seed", "int64"), st.vector("prompt", "P", "int64")
temperature = st.scalar("temperature", "float32")


def write(carry, key):
    logits, state = carry
    character = st.random.categorical(key, logits / temperature)
    logits, state = predict(character.reshape(1, 1), state)
    return (logits[0, 0], state), character


logits, state = predict(prompt[:, None])
keys = st.random.split(st.random.key(seed), 300)
_, written = st.scan(write, (logits[-1, 0], state), keys, name="write")
sample = st.function([seed, prompt, temperature], written)
for heat in (0.5, 1.0):
    continuation = "".join(alphabet[code] for code in sample(0, codes[:10], heat))
    print(f"\nAt temperature {heat}:\n{text[:10]}{continuation}")
