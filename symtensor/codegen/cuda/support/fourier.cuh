// A pass of Stockham's method: it splits each of `stride` transforms into `radix` shorter ones.
template <class Team, class Pairs>
DEVICE void fourier_pass(Pairs y, Pairs x, Pairs roots, int n, int radix, int stride) {
    const int apart = n / radix;
    for (int i = Team::rank(); i < n; i += Team::size()) {
        const int k = i / stride % radix, start = i / (stride * radix) * stride;
        decltype(+x[0]) real = 0, imaginary = 0;
        for (int j = 0, turn = k * start; j < radix; j++, turn = (turn + k * apart) % n) {
            const int at = 2 * (start + i % stride + j * apart);
            real += x[at] * roots[2 * turn] - x[at + 1] * roots[2 * turn + 1];
            imaginary += x[at] * roots[2 * turn + 1] + x[at + 1] * roots[2 * turn];
        }
        y[2 * i] = real, y[2 * i + 1] = imaginary;
    }
    Team::sync();
}

// Transforms a signal or a spectrum whose length has small factors. `work` holds 6 n floats.
template <class Team, class Out, class Row, class Work>
DEVICE void fourier_rows(
    Out out, Row x, Work work, int n, bool is_real, bool is_inverse, int half_powers) {
    auto roots = work + 0, given = work + 2 * n, made = work + 4 * n;
    for (int i = Team::rank(); i < n; i += Team::size()) {
        const int nearest = 2 * i > n ? i - n : i;
        const double angle = (is_inverse ? 6.283185307179586 : -6.283185307179586) * nearest / n;
        roots[2 * i] = cos(angle), roots[2 * i + 1] = sin(angle);
        if (!is_real) {
            given[2 * i] = x[2 * i], given[2 * i + 1] = x[2 * i + 1];
        } else if (!is_inverse) {
            given[2 * i] = x[i], given[2 * i + 1] = 0;
        } else {
            const int at = 2 * (nearest < 0 ? -nearest : i);
            given[2 * i] = x[at];
            given[2 * i + 1] = at % n == 0 ? 0 : nearest < 0 ? -x[at + 1] : x[at + 1];
        }
    }
    Team::sync();
    for (int stride = 1; stride < n;) {
        int radix = n / stride % 4 ? 2 : 4;
        while (n / stride % radix) radix++;
        fourier_pass<Team>(made, given, roots, n, radix, stride);
        const auto spare = given;
        given = made, made = spare, stride *= radix;
    }
    const double factor = half_powers == 0 ? 1 : half_powers == 2 ? 1.0 / n : 1 / sqrt(double(n));
    const int floats = !is_real ? 2 * n : is_inverse ? n : n / 2 * 2 + 2;
    for (int i = Team::rank(); i < floats; i += Team::size()) {
        const bool must_vanish = is_real && !is_inverse && i % 2 && (i == 1 || i == n + 1);
        out[i] = must_vanish ? 0 : given[is_real && is_inverse ? 2 * i : i] * factor;
    }
    Team::sync();
}
