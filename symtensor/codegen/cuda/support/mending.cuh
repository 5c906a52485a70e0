template <class Team, class T> DEVICE void copy_matrix(T* to, const T* from, int64 n) {
    for (int64 at = Team::rank(); at < n * n; at += Team::size()) to[at] = from[at];
}

// `info` is the row, counted from 1, at which cuSOLVER stopped. If NaN may be the reason, this
// factors the matrix again so that NaN spreads as on the CPU, and gives the verdict anew.
template <class Team, class T>
DEVICE void cholesky_past_nan(T* a, const T* unfactored, int64 n, int32* info) {
    const int64 row = *info - 1;
    bool is_finite = true;
    for (int64 c = 0; c <= row; ++c) is_finite &= fabs(unfactored[row * n + c]) < infinity();
    if (is_finite) return;
    copy_matrix<Team>(a, unfactored, n);
    Team::sync();
    const bool failed = cholesky_factor<Team>(a, n);
    if (Team::rank() == 0) *info = failed;
    Team::sync();
}
