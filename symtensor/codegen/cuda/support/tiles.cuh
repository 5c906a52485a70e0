#define UNROLLED(i, count) _Pragma("unroll") for (int i = 0; i < (count); ++i)

// A small array in registers. Every loop over one is unrolled, so every index is a constant.
template <class T, int... N> struct Tile {
    static constexpr int size = (N * ...);
    T items[size];
    DEVICE T& operator[](int i) { return items[i]; }
    DEVICE T operator[](int i) const { return items[i]; }
};

// Element i of a tile, or a scalar that stands for any element.
template <class T> DEVICE T item(T x, int) { return x; }
template <class T, int... N> DEVICE T item(const Tile<T, N...>& x, int i) { return x[i]; }

// Returns the tile of shape N... whose element i is the expression.
#define TILE_OF(...)                                                      \
    int i = 0;                                                            \
    Tile<decltype(__VA_ARGS__), N...> result;                             \
    _Pragma("unroll") for (; i < (N * ...); ++i) result[i] = __VA_ARGS__; \
    return result;

#define UNARY_ON_TILES(name, expression)                                         \
    template <class T, int... N> DEVICE auto name(const Tile<T, N...>& x) {      \
        auto one = [](T a) { return expression; };                               \
        TILE_OF(one(x[i]))                                                       \
    }

#define BINARY_FORM(name, expression, Left, Right)                               \
    template <class T, int... N> DEVICE auto name(Left x, Right y) {             \
        auto one = [](T a, T b) { return expression; };                          \
        TILE_OF(one(item(x, i), item(y, i)))                                     \
    }

#define A_TILE const Tile<T, N...>&

#define BINARY_ON_TILES(name, expression)            \
    BINARY_FORM(name, expression, A_TILE, A_TILE)    \
    BINARY_FORM(name, expression, A_TILE, T)         \
    BINARY_FORM(name, expression, T, A_TILE)

#define AUGMENTED_ON_TILES(name, symbol)                                                  \
    template <class T, int... N, class Y> DEVICE void operator name(Tile<T, N...>& x, Y y) { \
        x = x symbol y;                                                                   \
    }

template <class To, class T, int... N> DEVICE auto astype(const Tile<T, N...>& x) {
    TILE_OF(convert<To>(x[i]))
}

// `where`, for a result that is a tile.
template <int... N, class C, class A, class B>
DEVICE auto choose(const C& condition, const A& a, const B& b) {
    TILE_OF(where(item(condition, i), item(a, i), item(b, i)))
}

// Where element i of a shape lies: in C order, unless there are strides.
template <int... N, class... Strides> DEVICE int64 offset_of(int i, Strides... strides) {
    if constexpr (sizeof...(strides) == 0) {
        return i;
    } else {
        int inner = (N * ...);
        int64 offset = 0;
        ((inner /= N, offset += i / inner % N * int64(strides)), ...);
        return offset;
    }
}

template <int... N, class Memory, class... Strides>
DEVICE auto load(Memory memory, Strides... strides) {
    auto one = [&](int i) { return memory[offset_of<N...>(i, strides...)]; };
    TILE_OF(one(i))
}

template <class Memory, class T, int... N, class... Strides>
DEVICE void store(Memory memory, const Tile<T, N...>& x, Strides... strides) {
    UNROLLED(i, (N * ...)) memory[offset_of<N...>(i, strides...)] = x[i];
}

// The elements of a tile from `start` on, counted in C order, with a stride for each new axis.
template <int... N, class X, class... Strides>
DEVICE auto slice(const X& x, int start, Strides... strides) {
    return load<N...>(x.items + start, strides...);
}

// A copy of `x` with such a slice replaced.
template <class X, class Part, class... Strides>
DEVICE X updated(X x, const Part& part, int start, Strides... strides) {
    store(x.items + start, part, strides...);
    return x;
}

template <int... N, class T> DEVICE auto full(T x) { TILE_OF(item(x, i)) }

template <class T, int N> DEVICE auto eye() {
    Tile<T, N, N> result;
    UNROLLED(i, N * N) result[i] = T(i % (N + 1) == 0);
    return result;
}

template <int... N, class X> DEVICE auto reshape(const X& x) { TILE_OF(item(x, i)) }

template <class T, int M, int N> DEVICE auto transpose(const Tile<T, M, N>& x) {
    return slice<N, M>(x, 0, 1, N);
}

// The element of the shape `Narrow` that broadcasts to element i of `Wide`.
template <int... Wide, class T, int... Narrow>
DEVICE int source_of(int i, const Tile<T, Narrow...>&) {
    int inner = (Wide * ...), source = 0;
    ((inner /= Wide, source = source * Narrow + i / inner % Narrow), ...);
    return source;
}

template <int... N, class X> DEVICE auto broadcast_to(const X& x) {
    TILE_OF(item(x, source_of<N...>(i, x)))
}

template <class T> constexpr int size_of = 1;
template <class T, int... N> constexpr int size_of<Tile<T, N...>> = (N * ...);

template <int Rows, class Whole, class Piece>
DEVICE void append(Whole& whole, int& column, const Piece& piece) {
    constexpr int width = size_of<Piece> / Rows;
    UNROLLED(i, size_of<Piece>)
        whole[i / width * (Whole::size / Rows) + column + i % width] = item(piece, i);
    column += width;
}

// Joins pieces along the axis that has `Rows` elements in the axes before it.
template <int Rows, class Whole, class... Pieces>
DEVICE Whole concatenate(const Pieces&... pieces) {
    Whole whole;
    int column = 0;
    (append<Rows>(whole, column, pieces), ...);
    return whole;
}

template <int... N, class First, class... Others>
DEVICE auto stack(const First& first, const Others&... others) {
    return concatenate<1, Tile<decltype(item(first, 0)), N...>>(first, others...);
}

// `name(x)` folds a whole tile, and `name<1, 8>(x)` the axes given as 1.
#define TILE_REDUCTION(name, combine)                                                \
    template <int... Kept, class T, int... N> DEVICE auto name(const Tile<T, N...>& x) { \
        if constexpr (sizeof...(Kept) == 0) {                                        \
            T total = x[0];                                                          \
            UNROLLED(i, (N * ...) - 1) total = combine(total, x[i + 1]);             \
            return total;                                                            \
        } else {                                                                     \
            Tile<T, Kept...> totals = {};                                            \
            int started = 0;                                                         \
            UNROLLED(i, (N * ...)) {                                                 \
                const int at = source_of<N...>(i, totals);                           \
                totals[at] = at < started ? combine(totals[at], x[i]) : x[i];        \
                started += at == started;                                            \
            }                                                                        \
            return totals;                                                           \
        }                                                                            \
    }

TILE_REDUCTION(reduce_sum, add)

TILE_REDUCTION(reduce_prod, multiply)

TILE_REDUCTION(reduce_max, maximum)

TILE_REDUCTION(reduce_min, minimum)

// Fusing is spelled out, so that a product which is computed twice rounds alike both times.
template <int M, int K, int N, class Result, class A, class B>
DEVICE Result multiplied(const A& a, const B& b) {
    Result result;
    UNROLLED(i, M * N) result[i] = rounded_product(a[i / N * K], b[i % N]);
    UNROLLED(k, K) if (k > 0) UNROLLED(i, M * N)
        result[i] = fma(a[i / N * K + k], b[k * N + i % N], result[i]);
    return result;
}

template <class T, int M, int K, int N>
DEVICE auto matmul(const Tile<T, M, K>& a, const Tile<T, K, N>& b) {
    return multiplied<M, K, N, Tile<T, M, N>>(a, b);
}
template <class T, int K, int N> DEVICE auto matmul(const Tile<T, K>& a, const Tile<T, K, N>& b) {
    return multiplied<1, K, N, Tile<T, N>>(a, b);
}
template <class T, int M, int K> DEVICE auto matmul(const Tile<T, M, K>& a, const Tile<T, K>& b) {
    return multiplied<M, K, 1, Tile<T, M>>(a, b);
}
template <class T, int K> DEVICE T matmul(const Tile<T, K>& a, const Tile<T, K>& b) {
    return multiplied<1, K, 1, Tile<T, 1>>(a, b)[0];
}

// a @ b, in which the zeros of `a`, if `absorbing` is 0, or else of `b`, give zero even against NaN.
template <int M, int K, int N, class Result, class A, class B>
DEVICE Result matmul_times(const A& a, const B& b, int absorbing) {
    Result result;
    UNROLLED(i, M * N) result[i] = 0;
    UNROLLED(k, K) UNROLLED(i, M * N) {
        auto x = a[i / N * K + k], y = b[k * N + i % N];
        if ((absorbing ? y : x) != 0) result[i] = fma(x, y, result[i]);
    }
    return result;
}
