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

template <class T, int N> DEVICE bool is_singular(const Tile<T, N, N>& a) {
    const auto pivots = pivots_of(a);
    bool found = false;
    UNROLLED(i, N) found |= pivots[i] == 0;
    return found;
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

// Overwrites `a` with its Cholesky factor, and returns whether that failed.
template <class T, int N> DEVICE bool take_root(Tile<T, N, N>& a) {
    bool failed = false;
    UNROLLED(c, N) UNROLLED(r, N) {
        T rest = a[r * N + c];
        UNROLLED(j, N) if (j < c) rest -= rounded_product(a[r * N + j], a[c * N + j]);
        failed |= r == c && rest <= 0;
        a[r * N + c] = r < c ? T(0) : r == c ? sqrt(rest) : rest / a[c * N + c];
    }
    return failed;
}

template <class T, int N> DEVICE auto cholesky(Tile<T, N, N> a) {
    take_root(a);
    return a;
}

template <class T, int N> DEVICE bool is_indefinite(Tile<T, N, N> a) { return take_root(a); }

// Matrices in memory are n by n, in C order. LU factors are stored as cuSOLVER stores them: by
// columns, with pivots counted from 1.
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

// Returns whether the matrix is singular.
template <class Team, class Matrix, class Pivots>
DEVICE bool lu_factor(Matrix a, Pivots pivots, int64 n) {
    transpose_in_place<Team>(a, n);
    Team::sync();
    for (int64 c = 0; c < n; ++c) {
        int64 pivot = c;
        for (int64 r = c + 1; r < n; ++r)
            if (fabs(a[c * n + r]) > fabs(a[c * n + pivot])) pivot = r;
        const auto divisor = a[c * n + pivot];
        Team::sync();
        if (Team::rank() == 0) pivots[c] = int32(pivot + 1);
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
    return has_zero_diagonal(a, n);
}

// Solves for the k rows of `b`, a thread to a row.
template <class Team, class Matrix, class Pivots, class Sides>
DEVICE void lu_solve(Matrix a, Pivots pivots, Sides b, int64 n, int64 k) {
    for (int64 side = Team::rank(); side < k; side += Team::size()) {
        const auto x = b + side * n;
        for (int64 r = 0; r < n; ++r) swap_if(true, x[r], x[pivots[r] - 1]);
        for (int64 c = 0; c < n; ++c)
            for (int64 r = c + 1; r < n; ++r) x[r] -= a[c * n + r] * x[c];
        for (int64 c = n - 1; c >= 0; --c) {
            x[c] /= a[c * n + c];
            for (int64 r = 0; r < c; ++r) x[r] -= a[c * n + r] * x[c];
        }
    }
}

template <class Matrix> DEVICE auto lu_logabsdet(Matrix a, int64 n) {
    using T = decltype(+a[0]);
    double total = 0;
    for (int64 i = 0; i < n; ++i) total += log(fabs(a[i * n + i]));
    return T(has_zero_diagonal(a, n) ? -infinity() : total);
}

template <class Matrix, class Pivots> DEVICE auto lu_sign(Matrix a, Pivots pivots, int64 n) {
    using T = decltype(+a[0]);
    bool is_odd = false;
    for (int64 i = 0; i < n; ++i) is_odd ^= (a[i * n + i] < 0) != (pivots[i] != i + 1);
    return T(has_zero_diagonal(a, n) ? 0 : is_odd ? -1 : 1);
}

// Returns whether the matrix is not positive definite.
template <class Team, class Matrix> DEVICE bool cholesky_factor(Matrix a, int64 n) {
    for (int64 c = 0; c < n; ++c) {
        for (int64 r = c + Team::rank(); r < n; r += Team::size())
            for (int64 j = 0; j < c; ++j)
                a[r * n + c] -= rounded_product(a[r * n + j], a[c * n + j]);
        Team::sync();
        const auto square = a[c * n + c];
        Team::sync();
        if (square <= 0) return true;
        for (int64 r = c + Team::rank(); r < n; r += Team::size())
            a[r * n + c] = r == c ? sqrt(square) : a[r * n + c] / sqrt(square);
        Team::sync();
    }
    clear_upper<Team>(a, n);
    return false;
}

template <class Team, class Matrix, class Sides>
DEVICE void triangular_solve(Matrix a, Sides b, int64 n, int64 k, bool lower) {
    for (int64 side = Team::rank(); side < k; side += Team::size()) {
        const auto x = b + side * n;
        for (int64 step = 0; step < n; ++step) {
            const int64 r = lower ? step : n - 1 - step;
            for (int64 c = lower ? 0 : r + 1; c < (lower ? r : n); ++c) x[r] -= a[r * n + c] * x[c];
            x[r] /= a[r * n + r];
        }
    }
}
