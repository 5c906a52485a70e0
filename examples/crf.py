"""A conditional random field tags words: the forward algorithm trains it, and Viterbi decodes.

The sentences are synthetic. The script draws them from a small Markov grammar in which many words
can have several tags, so that only their neighbours tell which is meant.
"""

import numpy as np

import symtensor as st

TAGS = ["DET", "ADJ", "NOUN", "VERB", "PREP"]
#: The words that each tag emits, and the chances of the tag after it.
LEXICON = [
    ["the", "a", "every"],
    ["old", "light", "round", "clean", "green"],
    ["man", "light", "round", "boat", "duck", "watch", "green"],
    ["man", "light", "clean", "duck", "watch", "like", "sees"],
    ["round", "like", "near", "with"],
]
GRAMMAR = [
    [0.0, 0.4, 0.6, 0.0, 0.0],
    [0.0, 0.2, 0.8, 0.0, 0.0],
    [0.0, 0.0, 0.0, 0.7, 0.3],
    [0.7, 0.0, 0.0, 0.0, 0.3],
    [0.9, 0.0, 0.1, 0.0, 0.0],
]
WORDS = sorted({word for words in LEXICON for word in words})
LONGEST = 14


def draw_sentences(rng, count):
    """Words and tags, both padded to one length, and the true lengths."""
    words, tags = np.zeros((2, count, LONGEST), "int64")
    lengths = rng.integers(3, LONGEST + 1, count)
    for row, length in enumerate(lengths):
        tag = 0
        for t in range(length):
            words[row, t], tags[row, t] = WORDS.index(rng.choice(LEXICON[tag])), tag
            tag = rng.choice(len(TAGS), p=GRAMMAR[tag])
    return words, tags, lengths


# These three take one sentence. scores[t, j] is that of tag j for word t, and moves[i, j] that of
# tag j after tag i. Only the first `length` words count, and there is at least one.
def path_score(scores, moves, length, tags):
    t = st.arange(scores.shape[0])
    steps = st.where(t[1:] < length, moves[tags[:-1], tags[1:]], 0)
    return st.where(t < length, scores[t, tags], 0).sum() + steps.sum()


def log_partition(scores, moves, length):
    """The log of the sum of exp(path_score) over all paths."""

    def forward(alpha, word):
        t, score = word
        return st.where(t < length, st.logsumexp(alpha[:, None] + moves, 0) + score, alpha), None

    words = st.arange(scores.shape[0])[1:], scores[1:]
    return st.logsumexp(st.scan(forward, scores[0], words, name="forward")[0])


def viterbi(scores, moves, length):
    """The path of the highest score. Its last tag repeats over the padding."""

    def extend(best, word):
        t, score = word
        routes, is_word = best[:, None] + moves, t < length
        came_from = st.where(is_word, routes.argmax(0), st.arange(moves.shape[0]))
        return st.where(is_word, routes.max(0) + score, best), came_from

    def retrace(tag, came_from):
        return came_from[tag], tag

    words = st.arange(scores.shape[0])[1:], scores[1:]
    best, pointers = st.scan(extend, scores[0], words, name="viterbi")
    first, rest = st.scan(retrace, best.argmax(), pointers, reverse=True, name="retrace")
    return st.concatenate([first[None], rest])


def main():
    emissions = st.shared(np.zeros((len(WORDS), len(TAGS))), "emissions")
    moves = st.shared(np.zeros((len(TAGS), len(TAGS))), "moves")
    words, tags = (st.matrix(name, "B", LONGEST, "int64") for name in ("words", "tags"))
    lengths = st.vector("lengths", "B", "int64")
    scores = st.nn.embedding(words, emissions)

    def surprise(scores, length, tags):
        return log_partition(scores, moves, length) - path_score(scores, moves, length, tags)

    loss, params = st.vmap(surprise)(scores, lengths, tags).mean(), [emissions, moves]
    updates = st.optim.adam(params, st.grad(loss, params), 0.2)
    train = st.function([words, tags, lengths], loss, updates=updates)
    decode = st.function([words, lengths], st.vmap(viterbi, (0, None, 0))(scores, moves, lengths))

    rng = np.random.default_rng(0)
    training = draw_sentences(rng, 500)
    print("Training on 500 synthetic sentences")
    for done in range(101):
        value = train(*training)
        if done % 20 == 0:
            print(f"step {done:3}: negative log-likelihood {value:.3f} a sentence", flush=True)

    counts, is_word = np.zeros(emissions.shape), np.arange(LONGEST) < training[2][:, None]
    np.add.at(counts, (training[0][is_word], training[1][is_word]), 1)
    new_words, new_tags, new_lengths = draw_sentences(rng, 500)
    is_word, decoded = np.arange(LONGEST) < new_lengths[:, None], decode(new_words, new_lengths)
    print("\nWords tagged correctly in 500 new sentences")
    for name, guess in {"commonest tag": counts.argmax(1)[new_words], "Viterbi": decoded}.items():
        print(f"{name:14}{(guess == new_tags)[is_word].mean():.1%}")
    print()
    for row in range(3):
        pairs = zip(new_words[row, : new_lengths[row]], decoded[row], strict=False)
        print(" ".join(f"{WORDS[word]}/{TAGS[tag]}" for word, tag in pairs))


if __name__ == "__main__":
    main()
