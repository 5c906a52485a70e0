// Factorisations round their products. Fused, they would leave a singular matrix a tiny pivot.
//
// Gaussian elimination with partial pivoting, which leaves an upper triangle in `a`. Rows are
// swapped by selection, so that they stay in registers. Returns the sign of the permutation.
template <class T, int N, int K> DEVICE T eliminate(Tile<T, N, N>& a, Tile<T, N, K>& b) {
    T parity = 1;
    UNROLLED(c, N) {
        int pivot = c;
        T largest = fabs(a[c * N + c]);
        UNROLLED(r, N) if (r > c && fabs(a[r * N + c]) > largest) {
            pivot = r;
            largest = fabs(a[r * N + c]);
        }
        parity = pivot == c ? parity : -parity;
        UNROLLED(r, N) if (r > c) {
            UNROLLED(j, N) swap_if(pivot == r, a[c * N + j], a[r * N + j]);
            UNROLLED(j, K) swap_if(pivot == r, b[c * K + j], b[r * K + j]);
        }
        UNROLLED(r, N) if (r > c) {
            const T factor = a[r * N + c] / (largest == 0 ? T(1) : a[c * N + c]);
            UNROLLED(j, N) if (j > c) a[r * N + j] -= rounded_product(factor, a[c * N + j]);
            UNROLLED(j, K) b[r * K + j] -= factor * b[c * K + j];
        }
    }
    return parity;
}

template <class T> DEVICE void swap_if(bool condition, T& a, T& b) {
    const T first = condition ? b : a;
    b = condition ? a : b;
    a = first;
}

template <class T, int N, int K>
DEVICE auto solve_triangular(const Tile<T, N, N>& a, Tile<T, N, K> b, bool lower) {
    UNROLLED(step, N) {
        const int r = lower ? step : N - 1 - step;
        UNROLLED(j, K) {
            UNROLLED(c, N) if (lower ? c < r : c > r) b[r * K + j] -= a[r * N + c] * b[c * K + j];
            b[r * K + j] /= a[r * N + r];
        }
    }
    return b;
}

template <class T, int N, int K> DEVICE auto solve(Tile<T, N, N> a, Tile<T, N, K> b) {
    eliminate(a, b);
    return solve_triangular(a, b, false);
}

// Numbers whose product is the determinant.
template <class T, int N> DEVICE auto pivots_of(Tile<T, N, N> a) {
    Tile<T, N, 1> unused = {};
    const T parity = eliminate(a, unused);
    auto pivots = slice<N>(a, 0, N + 1);
    pivots[0] = rounded_product(pivots[0], parity);
    return pivots;
}

// Whether a pivot may be just what rounding left of an entry above it.
template <class T> DEVICE bool is_doubtful(T pivot, T above) {
    return fabs(pivot) < fabs(above) * T(sizeof(T) == 4 ? 0x1p-15 : 0x1p-36);
}

constexpr uint64 PRIME = 2147483629;

// A float modulo the prime, after scaling by the power of two that makes all floats whole.
DEVICE uint32 residue(double x) {
    const uint64 bits = __double_as_longlong(fabs(x));
    uint64 shift = bits >> 52 ? (bits >> 52) - 1 : 0, result = (bits - (shift << 52)) % PRIME;
    for (uint64 factor = 2; shift; shift /= 2, factor = factor * factor % PRIME)
        if (shift % 2) result = result * factor % PRIME;
    return uint32((x < 0 ? PRIME - result : result) % PRIME);
}

#define RARE __device__ __noinline__

// Elimination modulo a prime, which makes no rounding errors, of the first n * n elements.
template <class T, int M> RARE bool is_exactly_singular(Tile<T, M, M> matrix, int n) {
    uint32 a[M * M];
#pragma unroll 1
    for (int at = 0; at < n * n; ++at) a[at] = residue(matrix[at]);
#pragma unroll 1
    for (int k = 0; k < n; ++k) {
        int first = k;
        while (first < n && a[first * n + k] == 0) ++first;
        if (first == n) return true;
        for (int j = k; j < n; ++j) swap_if(true, a[k * n + j], a[first * n + j]);
#pragma unroll 1
        for (int r = k + 1; r < n; ++r) {
            const uint64 pivot = a[k * n + k], opposite = PRIME - a[r * n + k];
            for (int j = k; j < n; ++j)
                a[r * n + j] = (a[r * n + j] * pivot + a[k * n + j] * opposite) % PRIME;
        }
    }
    return false;
}

template <class T, int N> DEVICE bool is_singular(const Tile<T, N, N>& a) {
    Tile<T, N, 1> unused = {};
    auto upper = a;
    eliminate(upper, unused);
    bool has_zero = false, in_doubt = false;
    UNROLLED(c, N) {
        has_zero |= upper[c * N + c] == 0;
        UNROLLED(r, N) if (r < c) in_doubt |= is_doubtful(upper[c * N + c], upper[r * N + c]);
    }
    return has_zero || (in_doubt && is_exactly_singular(a, N));
}

template <class T, int N> DEVICE T logabsdet(const Tile<T, N, N>& a) {
    const auto pivots = pivots_of(a);
    T total = 0;
    UNROLLED(i, N) total += log(fabs(pivots[i]));
    return is_singular(a) ? T(-infinity()) : total;
}

template <class T, int N> DEVICE T det_sign(const Tile<T, N, N>& a) {
    const auto pivots = pivots_of(a);
    T result = 1;
    UNROLLED(i, N) result = pivots[i] < 0 ? -result : result;
    return is_singular(a) ? T(0) : result;
}

// Overwrites `a` with its Cholesky factor, and returns whether that failed. The order of
// operations is that of NumPy's OpenBLAS, so that the same matrices fail.
template <class T, int N> DEVICE bool take_root(Tile<T, N, N>& a) {
    bool failed = false;
    UNROLLED(c, N) UNROLLED(r, N) {
        T total = 0;
        UNROLLED(j, N) if (j < c) total += rounded_product(a[r * N + j], a[c * N + j]);
        const T rest = a[r * N + c] - total;
        failed |= r == c && rest <= 0;
        a[r * N + c] = r < c ? T(0)
            : r == c ? sqrt(rest) : rounded_product(rest, 1 / a[c * N + c]);
    }
    return failed;
}

template <class T, int N> DEVICE auto cholesky(Tile<T, N, N> a) {
    take_root(a);
    return a;
}

template <class T, int N> DEVICE bool is_indefinite(Tile<T, N, N> a) { return take_root(a); }

// Matrices in memory are n by n, in C order. LU factors are stored as cuSOLVER stores them: by
// columns. Their n pivots follow them as floats, counted from 1.
template <class Team, class Matrix> DEVICE void transpose_in_place(Matrix a, int64 n) {
    for (int64 at = Team::rank(); at < n * n; at += Team::size()) {
        const int64 row = at / n, column = at % n;
        if (column < row) swap_if(true, a[at], a[column * n + row]);
    }
}

template <class Team, class Matrix> DEVICE void clear_upper(Matrix a, int64 n) {
    for (int64 at = Team::rank(); at < n * n; at += Team::size())
        if (at % n > at / n) a[at] = 0;
}

template <class Matrix> DEVICE bool has_zero_diagonal(Matrix a, int64 n) {
    bool found = false;
    for (int64 i = 0; i < n; ++i) found |= a[i * n + i] == 0;
    return found;
}

template <class Team, class Copy, class Matrix>
DEVICE void copy_transposed(Copy copy, Matrix a, int64 rows, int64 columns) {
    for (int64 at = Team::rank(); at < rows * columns; at += Team::size())
        copy[at % columns * rows + at / columns] = a[at];
}

template <class Team, class Matrix, class Pivots>
DEVICE void store_pivots(Matrix a, Pivots pivots, int64 n) {
    for (int64 at = Team::rank(); at < n; at += Team::size()) a[n * n + at] = pivots[at];
}

template <class Team, class Pivots, class Matrix>
DEVICE void load_pivots(Pivots pivots, Matrix a, int64 n) {
    for (int64 at = Team::rank(); at < n; at += Team::size()) pivots[at] = int32(a[n * n + at]);
}

// Only cuSOLVER needs the room for integers.
template <class Team, class Matrix, class Room> DEVICE void lu_factor(Matrix a, Room, int64 n) {
    // A larger copy would take too much of each thread's stack.
    Tile<decltype(+a[0]), 12, 12> original;
    const bool is_kept = Team::rank() == 0 && n * n <= original.size;
    for (int at = 0; is_kept && at < n * n; ++at) original[at] = a[at];
    Team::sync();
    transpose_in_place<Team>(a, n);
    Team::sync();
    for (int64 c = 0; c < n; ++c) {
        int64 pivot = c;
        for (int64 r = c + 1; r < n; ++r)
            if (fabs(a[c * n + r]) > fabs(a[c * n + pivot])) pivot = r;
        const auto divisor = a[c * n + pivot];
        Team::sync();
        if (Team::rank() == 0) a[n * n + c] = pivot + 1;
        for (int64 j = Team::rank(); j < n; j += Team::size())
            swap_if(true, a[j * n + c], a[j * n + pivot]);
        Team::sync();
        for (int64 r = c + 1 + Team::rank(); r < n && divisor != 0; r += Team::size()) {
            const auto factor = a[c * n + r] /= divisor;
            for (int64 j = c + 1; j < n; ++j)
                a[j * n + r] -= rounded_product(factor, a[j * n + c]);
        }
        Team::sync();
    }
    bool in_doubt = false;
    for (int c = 0; is_kept && c < n; ++c)
        for (int r = 0; r < c; ++r) in_doubt |= is_doubtful(a[c * n + c], a[c * n + r]);
    if (in_doubt && is_exactly_singular(original, int(n))) a[n * n - 1] = 0;
    Team::sync();
}

// Solves for the k columns of `b`, a thread to a column.
template <class Team, class Matrix, class Sides>
DEVICE void lu_solve(Matrix a, Sides b, int64 n, int64 k, bool transposed) {
    const int64 down = transposed ? n : 1, across = transposed ? 1 : n;
    for (int64 side = Team::rank(); side < k; side += Team::size()) {
        const auto x = b + side;
        for (int64 r = 0; r < n && !transposed; ++r)
            swap_if(true, x[r * k], x[(int64(a[n * n + r]) - 1) * k]);
        for (int64 c = 0; c < n; ++c) {
            if (transposed) x[c * k] /= a[c * n + c];
            for (int64 r = c + 1; r < n; ++r) x[r * k] -= a[r * down + c * across] * x[c * k];
        }
        for (int64 c = n - 1; c >= 0; --c) {
            if (!transposed) x[c * k] /= a[c * n + c];
            for (int64 r = 0; r < c; ++r) x[r * k] -= a[r * down + c * across] * x[c * k];
        }
        for (int64 r = n - 1; r >= 0 && transposed; --r)
            swap_if(true, x[r * k], x[(int64(a[n * n + r]) - 1) * k]);
    }
}

template <class Matrix> DEVICE auto lu_logabsdet(Matrix a, int64 n) {
    using T = decltype(+a[0]);
    double total = 0;
    for (int64 i = 0; i < n; ++i) total += log(fabs(a[i * n + i]));
    return T(has_zero_diagonal(a, n) ? -infinity() : total);
}

template <class Matrix> DEVICE auto lu_sign(Matrix a, int64 n) {
    using T = decltype(+a[0]);
    bool is_odd = false;
    for (int64 i = 0; i < n; ++i) is_odd ^= (a[i * n + i] < 0) != (a[n * n + i] != i + 1);
    return T(has_zero_diagonal(a, n) ? 0 : is_odd ? -1 : 1);
}

// Returns whether the matrix is not positive definite.
template <class Team, class Matrix> DEVICE bool cholesky_factor(Matrix a, int64 n) {
    for (int64 c = 0; c < n; ++c) {
        for (int64 r = c + Team::rank(); r < n; r += Team::size()) {
            decltype(+a[0]) total = 0;
            for (int64 j = 0; j < c; ++j) total += rounded_product(a[r * n + j], a[c * n + j]);
            a[r * n + c] -= total;
        }
        Team::sync();
        const auto square = a[c * n + c];
        Team::sync();
        if (square <= 0) return true;
        for (int64 r = c + Team::rank(); r < n; r += Team::size())
            a[r * n + c] = r == c ? sqrt(square) : a[r * n + c] * (1 / sqrt(square));
        Team::sync();
    }
    clear_upper<Team>(a, n);
    return false;
}

template <class Team, class Matrix, class Sides>
DEVICE void triangular_solve(Matrix a, Sides b, int64 n, int64 k, bool lower) {
    for (int64 side = Team::rank(); side < k; side += Team::size()) {
        const auto x = b + side;
        for (int64 step = 0; step < n; ++step) {
            const int64 r = lower ? step : n - 1 - step;
            for (int64 c = lower ? 0 : r + 1; c < (lower ? r : n); ++c)
                x[r * k] -= a[r * n + c] * x[c * k];
            x[r * k] /= a[r * n + r];
        }
    }
}
