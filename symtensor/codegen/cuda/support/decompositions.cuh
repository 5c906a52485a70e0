#define SHARED_OUT(i, n) for (int64 i = Team::rank(); i < (n); i += Team::size())

// An entry of a matrix: a real number, or if `Paired` a complex one, which is two in memory.
template <class T, bool Paired> struct MatrixEntry {
    using Part = T;
    static constexpr int width = 1 + Paired;
    static constexpr T epsilon = sizeof(T) == 4 ? 0x1p-23 : 0x1p-52;
    T re, im = 0;
    template <class Memory> static DEVICE MatrixEntry at(Memory a, int64 i) {
        if constexpr (Paired) return {a[2 * i], a[2 * i + 1]};
        else return {a[i]};
    }
    template <class Memory> DEVICE void put(Memory a, int64 i) const {
        a[width * i] = re;
        if constexpr (Paired) a[2 * i + 1] = im;
    }
    DEVICE MatrixEntry conj() const { return {re, -im}; }
    DEVICE T modulus() const { return Paired ? hypot(re, im) : fabs(re); }
    DEVICE T squared() const { return Paired ? re * re + im * im : re * re; }
    DEVICE MatrixEntry operator+(MatrixEntry b) const { return {re + b.re, im + b.im}; }
    DEVICE MatrixEntry operator-(MatrixEntry b) const { return {re - b.re, im - b.im}; }
    DEVICE MatrixEntry operator*(T b) const { return {re * b, im * b}; }
    DEVICE MatrixEntry operator/(T b) const { return {re / b, im / b}; }
    DEVICE MatrixEntry operator*(MatrixEntry b) const {
        if constexpr (Paired) return {re * b.re - im * b.im, re * b.im + im * b.re};
        else return {re * b.re};
    }
};

// The largest magnitude among some reals, or NaN.
template <class Memory> DEVICE auto largest_magnitude(Memory x, int64 count) {
    decltype(+x[0]) largest = 0;
    for (int64 i = 0; i < count; ++i) largest = maximum(largest, fabs(x[i]));
    return largest;
}

// A power of two to divide by, after which no square overflows and none that matters underflows.
template <class T> DEVICE T exact_scale(T largest) {
    const T limit = sizeof(T) == 4 ? 126 : 1022;
    return exp2(minimum(maximum(floor(log2(largest)), -limit), limit));
}

// Returns whether a matrix has failed. If so, its results are NaN.
template <class Team, class Out> DEVICE bool spoil_unless(bool is_fine, Out out, int64 count) {
    if (!is_fine) {
        SHARED_OUT(i, count) out[i] = quiet_nan();
        Team::sync();
    }
    return !is_fine;
}

// The rotation that makes the Hermitian [[first, off], [off*, second]] diagonal.
template <class Z> struct JacobiRotation {
    using T = typename Z::Part;
    T cosine;
    Z sine;
    static DEVICE JacobiRotation of(T first, T second, Z off) {
        const T half = (second - first) / 2, size = off.modulus();
        const T tangent = size / (half + copysign(hypot(half, size), half));
        const T cosine = 1 / sqrt(1 + tangent * tangent);
        return {cosine, off / size * (tangent * cosine)};
    }
    DEVICE JacobiRotation conj() const { return {cosine, sine.conj()}; }
    template <class Memory> DEVICE void apply(Memory a, int64 i, int64 j) const {
        const Z x = Z::at(a, i), y = Z::at(a, j);
        (x * cosine - sine * y).put(a, i);
        (sine.conj() * x + y * cosine).put(a, j);
    }
};

// A round-robin among n indices: the pairs of one round are disjoint. An odd one out sits idle.
struct JacobiPair {
    int64 p, q;
    bool plays;
    static DEVICE int64 rounds(int64 n) { return n + n % 2 - 1; }
    DEVICE JacobiPair(int64 n, int64 round, int64 pair)
        : p(pair ? (round + pair) % rounds(n) : rounds(n)),
          q((round - pair + rounds(n)) % rounds(n)),
          plays(p < n) {}
};

// Runs the rounds of sweep after sweep, until none sets `changed`. Returns whether that happened.
template <class Team, class Flag, class Round>
DEVICE bool jacobi_sweeps(int64 n, Flag changed, Round run_round) {
    for (int sweep = 0; sweep < 60; ++sweep) {
        Team::sync();
        if (Team::rank() == 0) changed[0] = 0;
        Team::sync();
        for (int64 round = 0; round < JacobiPair::rounds(n); ++round) {
            run_round(round);
            Team::sync();
        }
        if (changed[0] == 0) return true;
    }
    return false;
}

// Sorts values by `direction * value`, and lets `swap_vectors(i, j)` follow each exchange.
template <class Team, class Values, class Swap>
DEVICE void sort_spectrum(Values values, int64 n, int direction, Swap swap_vectors) {
    Team::sync();
    for (int64 i = 0; i + 1 < n; ++i) {
        int64 best = i;
        for (int64 j = i + 1; j < n; ++j)
            if (direction * values[j] < direction * values[best]) best = j;
        Team::sync();
        if (Team::rank() == 0) swap_if(true, values[i], values[best]);
        swap_vectors(i, best);
        Team::sync();
    }
}

template <class Team, class Memory>
DEVICE void swap_runs(Memory a, int64 length, int64 i, int64 j) {
    SHARED_OUT(at, length) swap_if(true, a[i * length + at], a[j * length + at]);
}

template <class Team, class Z, class Out, class Matrix, class Work>
DEVICE void jacobi_eigh(Out w, Matrix x, Work a, int64 n, bool vectors) {
    using T = typename Z::Part;
    const int64 pairs = (n + 1) / 2, length = n + vectors * n * n * Z::width;
    const auto vh = w + n;
    const auto sines = a + n * n * Z::width, cosines = sines + pairs * Z::width;
    const auto changed = cosines + pairs;
    T largest = 0;
    for (int64 i = 0; i < n; ++i)
        largest = maximum(largest, largest_magnitude(x + i * n * Z::width, (i + 1) * Z::width));
    if (spoil_unless<Team>(is_finite(largest), w, length)) return;
    const T scale = exact_scale(largest);
    SHARED_OUT(at, n * n) {
        const int64 i = at / n, j = at % n;
        const Z entry = (j <= i ? Z::at(x, at) : Z::at(x, j * n + i).conj()) / scale;
        (i == j ? Z{entry.re} : entry).put(a, at);
        if (vectors) Z{T(i == j)}.put(vh, at);
    }
    const bool converged = jacobi_sweeps<Team>(n, changed, [&](int64 round) {
        SHARED_OUT(pair, pairs) {
            const auto [p, q, plays] = JacobiPair(n, round, pair);
            Z{0}.put(sines, pair);
            if (!plays) continue;
            const T first = Z::at(a, p * n + p).re, second = Z::at(a, q * n + q).re;
            const Z off = Z::at(a, p * n + q);
            if (off.modulus() <= Z::epsilon * (sqrt(fabs(first * second)) + Z::epsilon)) continue;
            const auto rotation = JacobiRotation<Z>::of(first, second, off);
            rotation.sine.put(sines, pair);
            cosines[pair] = rotation.cosine;
            changed[0] = 1;
        }
        for (int by_rows = 0; by_rows < 2; ++by_rows) {
            Team::sync();
            SHARED_OUT(at, pairs * n) {
                const int64 pair = at / n, i = at % n;
                if (Z::at(sines, pair).modulus() == 0) continue;
                const auto [p, q, plays] = JacobiPair(n, round, pair);
                const JacobiRotation<Z> rotation{cosines[pair], Z::at(sines, pair)};
                if (!by_rows) {
                    rotation.conj().apply(a, i * n + p, i * n + q);
                    continue;
                }
                rotation.apply(a, p * n + i, q * n + i);
                if (i == p || i == q) Z{0}.put(a, (p + q - i) * n + i);
                if (vectors) rotation.apply(vh, p * n + i, q * n + i);
            }
        }
    });
    if (spoil_unless<Team>(converged, w, length)) return;
    SHARED_OUT(i, n) w[i] = Z::at(a, i * n + i).re * scale;
    sort_spectrum<Team>(w, n, 1, [&](int64 i, int64 j) {
        if (vectors) swap_runs<Team>(vh, n * Z::width, i, j);
    });
}

// `a` holds n columns of m entries. The reflection's vector is 1, then column c below the diagonal.
template <class Team, class Z, class Columns>
DEVICE void reflect_later_columns(Columns a, int64 m, int64 n, int64 c, Z factor) {
    SHARED_OUT(later, n - c - 1) {
        const int64 start = (c + 1 + later) * m;
        Z step = Z::at(a, start + c);
        for (int64 i = c + 1; i < m; ++i)
            step = step + Z::at(a, c * m + i).conj() * Z::at(a, start + i);
        step = factor * step;
        (Z::at(a, start + c) - step).put(a, start + c);
        for (int64 i = c + 1; i < m; ++i)
            (Z::at(a, start + i) - step * Z::at(a, c * m + i)).put(a, start + i);
    }
    Team::sync();
}

// What LAPACK's geqrf does.
template <class Team, class Z, class Columns, class Factors>
DEVICE void householder_factor(Columns a, Factors factors, int64 m, int64 n) {
    using T = typename Z::Part;
    const T smallest_exact = sizeof(T) == 4 ? 0x1p-102 : 0x1p-969;
    for (int64 c = 0; c < smaller(m, n); ++c) {
        Team::sync();
        const Z head = Z::at(a, c * m + c);
        T rest = Z::width == 2 ? fabs(head.im) : T(0);
        for (int64 i = c + 1; i < m; ++i) rest = hypot(rest, Z::at(a, c * m + i).modulus());
        const T diagonal = -copysign(hypot(head.re, rest), head.re);
        const bool reflects = rest > 0 && fabs(diagonal) > smallest_exact;
        const Z divisor = head - Z{diagonal}, factor = reflects ? divisor / -diagonal : Z{0};
        Team::sync();
        if (Team::rank() == 0) factor.put(factors, c);
        if (!reflects) continue;
        const Z inverse = divisor.conj() / divisor.modulus() / divisor.modulus();
        const auto column = a + (c * m + c) * Z::width;
        SHARED_OUT(i, m - c) (i ? Z::at(column, i) * inverse : Z{diagonal}).put(column, i);
        Team::sync();
        reflect_later_columns<Team>(a, m, n, c, factor.conj());
    }
    Team::sync();
}

// What LAPACK's orgqr does.
template <class Team, class Z, class Columns, class Factors>
DEVICE void householder_basis(Columns a, Factors factors, int64 m, int64 k) {
    Team::sync();
    for (int64 c = k - 1; c >= 0; --c) {
        const Z factor = Z::at(factors, c);
        reflect_later_columns<Team>(a, m, k, c, factor);
        SHARED_OUT(i, m) {
            const Z below = Z{0} - factor * Z::at(a, c * m + i);
            (i < c ? Z{0} : i == c ? Z{1} - factor : below).put(a, c * m + i);
        }
        Team::sync();
    }
}

template <class Team, class Z, class Out, class Matrix, class Work>
DEVICE void householder_qr(Out r, Matrix x, Work a, int64 m, int64 n, bool vectors) {
    const int64 k = smaller(m, n), length = k * (n + 1 + vectors * m) * Z::width;
    const auto factors = r + k * n * Z::width, q = factors + k * Z::width;
    if (spoil_unless<Team>(is_finite(largest_magnitude(x, m * n * Z::width)), r, length)) return;
    SHARED_OUT(at, m * n) Z::at(x, at).put(a, at % n * m + at / n);
    householder_factor<Team, Z>(a, factors, m, n);
    SHARED_OUT(at, k * n) (at / n <= at % n ? Z::at(a, at % n * m + at / n) : Z{0}).put(r, at);
    SHARED_OUT(at, vectors * k * m) Z::at(a, at).put(q, at);
    householder_basis<Team, Z>(q, factors, m, vectors * k);
}

// Rotates pairs of k columns until they are orthogonal, and the columns of `v` alike.
template <class Team, class Z, class Work>
DEVICE bool jacobi_orthogonalise(Work a, Work v, Work changed, int64 m, int64 k, bool vectors) {
    using T = typename Z::Part;
    const T tolerance = Z::epsilon * sqrt(T(m)), least = Z::epsilon * Z::epsilon;
    return jacobi_sweeps<Team>(k, changed, [&](int64 round) {
        SHARED_OUT(pair, (k + 1) / 2) {
            const auto [p, q, plays] = JacobiPair(k, round, pair);
            T first = 0, second = 0;
            Z off{0};
            for (int64 i = 0; plays && i < m; ++i) {
                const Z x = Z::at(a, p * m + i), y = Z::at(a, q * m + i);
                first += x.squared(), second += y.squared(), off = off + x.conj() * y;
            }
            if (minimum(first, second) <= least * least) continue;
            if (off.modulus() <= tolerance * sqrt(first) * sqrt(second)) continue;
            const auto rotation = JacobiRotation<Z>::of(first, second, off).conj();
            for (int64 i = 0; i < m; ++i) rotation.apply(a, p * m + i, q * m + i);
            for (int64 i = 0; i < vectors * k; ++i) rotation.apply(v, p * k + i, q * k + i);
            changed[0] = 1;
        }
    });
}

// Works on the columns of the matrix or of its adjoint, whichever is tall.
template <class Team, class Z, class Out, class Matrix, class Work>
DEVICE void jacobi_svd(Out s, Matrix x, Work a, int64 m, int64 n, bool vectors) {
    using T = typename Z::Part;
    const int64 k = smaller(m, n), side = larger(m, n);
    const int64 length = k + vectors * (m + n) * k * Z::width;
    const auto u = s + k, vh = u + m * k * Z::width;
    const auto v = a + m * n * Z::width, factors = v + k * k * Z::width;
    const auto signs = factors + k * Z::width, changed = signs + k;
    const T largest = largest_magnitude(x, m * n * Z::width), scale = exact_scale(largest);
    if (spoil_unless<Team>(is_finite(largest), s, length)) return;
    SHARED_OUT(at, m * n) {
        const Z entry = Z::at(x, at) / scale;
        m >= n ? entry.put(a, at % n * m + at / n) : entry.conj().put(a, at);
    }
    SHARED_OUT(at, k * k) Z{T(at / k == at % k)}.put(v, at);
    const bool converged = jacobi_orthogonalise<Team, Z>(a, v, changed, side, k, vectors);
    if (spoil_unless<Team>(converged, s, length)) return;
    SHARED_OUT(c, k) {
        T norm = 0;
        for (int64 i = 0; i < side; ++i) norm = hypot(norm, Z::at(a, c * side + i).modulus());
        s[c] = norm * scale;
    }
    sort_spectrum<Team>(s, k, -1, [&](int64 i, int64 j) {
        swap_runs<Team>(a, side * Z::width, i, j);
        swap_runs<Team>(v, k * Z::width, i, j);
    });
    if (!vectors) return;
    // Dividing the columns by their lengths would leave no direction for those of length 0.
    householder_factor<Team, Z>(a, factors, side, k);
    SHARED_OUT(c, k) signs[c] = copysign(T(1), Z::at(a, c * side + c).re);
    householder_basis<Team, Z>(a, factors, side, k);
    SHARED_OUT(at, k * side) (Z::at(a, at) * signs[at / side]).put(a, at);
    Team::sync();
    SHARED_OUT(at, k * m) Z::at(m >= n ? a : v, at).put(u, at % m * k + at / m);
    SHARED_OUT(at, k * n) Z::at(m >= n ? v : a, at).conj().put(vh, at);
    Team::sync();
}

// Each of these decomposes one matrix, with its parts laid out as on the CPU.
#define DECOMPOSITION(name, method)                                                        \
    template <class Team, class Out, class Matrix, class Work, class... Settings>          \
    DEVICE void name(Out out, Matrix x, Work work, bool paired, Settings... settings) {    \
        using T = decltype(+x[0]);                                                         \
        if (paired) method<Team, MatrixEntry<T, true>>(out, x, work, settings...);         \
        else method<Team, MatrixEntry<T, false>>(out, x, work, settings...);               \
    }

DECOMPOSITION(eigh_stack, jacobi_eigh)

DECOMPOSITION(svd_stack, jacobi_svd)

DECOMPOSITION(qr_stack, householder_qr)
