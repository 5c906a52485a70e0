template <class T> DEVICE bool sorts_before(T a, T b) { return a < b || (b != b && a == a); }

// Writes places `first` to `last` of the stable merge of two sorted runs of positions in `x`.
template <class Out, class Runs, class Row>
DEVICE void merge_runs(Out out, Runs runs, Row x, int64 middle, int64 end, int64 first, int64 last) {
    // Bisects for how many of the places before `first` the left run fills.
    int64 left = larger(0, first - (end - middle));
    for (int64 high = smaller(first, middle); left < high;) {
        const int64 guess = (left + high) / 2;
        if (sorts_before(x[runs[middle + first - guess - 1]], x[runs[guess]])) high = guess;
        else left = guess + 1;
    }
    for (int64 right = middle + first - left; first < last; ++first) {
        const bool takes_right =
            right < end && (left == middle || sorts_before(x[runs[right]], x[runs[left]]));
        out[first] = runs[takes_right ? right++ : left++];
    }
}

// Merges each pair of runs of `width`. Every thread writes an equal share of the row.
template <class Team, class Out, class Runs, class Row>
DEVICE void merge_pass(Out out, Runs runs, Row x, int64 n, int64 width) {
    const int64 share = (n + Team::size() - 1) / Team::size();
    const int64 stop = smaller(n, share * (Team::rank() + 1));
    for (int64 at = share * Team::rank(); at < stop;) {
        const int64 start = at / (2 * width) * (2 * width), end = smaller(2 * width, n - start);
        const int64 last = smaller(end, stop - start);
        merge_runs(out + start, runs + start, x, smaller(width, end), end, at - start, last);
        at = start + last;
    }
    Team::sync();
}

// The positions that sort a row: stable, NaN last.
template <class Team, class Order, class Row, class Work>
DEVICE void argsort_rows(Order order, Row x, Work work, int64 n) {
    for (int64 i = Team::rank(); i < n; i += Team::size()) order[i] = i;
    Team::sync();
    for (int64 width = 1; width < n; width *= 4) {
        merge_pass<Team>(work, order, x, n, width);
        merge_pass<Team>(order, work, x, n, 2 * width);
    }
}
