template <class T> constexpr bool is_float = T(0.25) != T(0.5);

DEVICE double infinity() { return __longlong_as_double(0x7ff0000000000000LL); }

DEVICE double quiet_nan() { return __longlong_as_double(0x7ff8000000000000LL); }

// Integers wrap, as in NumPy, which C++ promises only for unsigned ones.
template <class T> DEVICE auto widened(T x) {
    if constexpr (is_float<T>) return x;
    else if constexpr (sizeof(T) == 8) return uint64(x);
    else return uint32(x);
}

// A cast. NaN and floats that do not fit an integer give what they give on the CPU.
template <class To, class T> DEVICE To convert(T x) {
    constexpr bool is_bool = To(2) == To(1), is_signed = To(-1) < To(1);
    if constexpr (!is_float<T> || is_float<To> || is_bool) return To(x);
    else if constexpr (sizeof(To) < 4 || (sizeof(To) == 4 && is_signed))
        return To(fabs(x) < T(0x1p31) ? int32(x) : int32(1u << 31));
    else if (sizeof(To) == 8 && !is_signed && x >= T(0x1p63))
        return x < T(0x1p64) ? To(x) : To(0);
    else return To(fabs(x) < T(0x1p63) ? int64(x) : int64(1ULL << 63));
}

template <class T> DEVICE T add(T a, T b) { return T(widened(a) + widened(b)); }

template <class T> DEVICE T subtract(T a, T b) { return T(widened(a) - widened(b)); }

// Unlike a * b, it is never fused with an addition.
DEVICE float rounded_product(float a, float b) { return __fmul_rn(a, b); }
DEVICE double rounded_product(double a, double b) { return __dmul_rn(a, b); }

template <class T> DEVICE T multiply(T a, T b) {
    if constexpr (is_float<T>) return rounded_product(a, b);
    else return T(widened(a) * widened(b));
}

template <class T> DEVICE T negative(T a) { return T(-widened(a)); }

template <class T> DEVICE T maximum(T a, T b) { return a >= b || a != a ? a : b; }

template <class T> DEVICE T minimum(T a, T b) { return a <= b || a != a ? a : b; }

template <class T> DEVICE bool is_negative(T a) { return !(a > T(0)) && a != T(0) && a == a; }

template <class T> DEVICE T absolute(T a) {
    if constexpr (is_float<T>) return fabs(a);
    else return is_negative(a) ? negative(a) : a;
}

template <class T> DEVICE T sign(T a) {
    return a > T(0) ? T(1) : a == T(0) ? T(0) : a == a ? T(-1) : a;
}

// What is left by a division that rounds towards zero.
template <class T> DEVICE T truncated_remainder(T a, T b) {
    if constexpr (is_float<T>) return fmod(a, b);
    else return b == 0 || (is_negative(b) && b == T(-1)) ? T(0) : T(a % b);
}

template <class T> DEVICE T floor_remainder(T a, T b) {
    const T left = truncated_remainder(a, b);
    if constexpr (is_float<T>) {
        if (left == 0) return copysign(T(0), b);
    }
    return left != 0 && is_negative(left) != is_negative(b) ? add(left, b) : left;
}

template <class T> DEVICE T floor_divide(T a, T b) {
    const T left = truncated_remainder(a, b);
    const bool overshoots = left != 0 && is_negative(left) != is_negative(b);
    if constexpr (is_float<T>) {
        if (b == 0) return a / b;
        const T whole = (a - left) / b - T(overshoots), below = floor(whole);
        return whole == 0 ? copysign(T(0), a / b) : below + T(whole - below > T(0.5));
    } else {
        if (b == 0) return 0;
        return is_negative(b) && b == T(-1) ? negative(a) : T(a / b - overshoots);
    }
}

template <class T> DEVICE T power(T base, T exponent) {
    if constexpr (is_float<T>) {
        return exponent == 2 ? multiply(base, base) : pow(base, exponent);
    } else {
        T result = 1;
        for (; exponent > 0; exponent /= 2, base = multiply(base, base))
            if (exponent % 2) result = multiply(result, base);
        return result;
    }
}

// The power 3, 4, -2 or -0.5: a rough value, plus what its roundings lost.
template <class T> DEVICE T small_power(T x, T exponent) {
    T rough, lost;
    if (exponent > 0) {
        const T square = rounded_product(x, x), other = exponent == 3 ? x : square;
        rough = rounded_product(square, other);
        lost = fma(fma(x, x, -square), (exponent - 2) * other, fma(square, other, -rough));
    } else if (exponent == -2) {
        const T inverse = 1 / x;
        rough = rounded_product(inverse, inverse);
        lost = fma(2 * fma(-inverse, x, T(1)), rough, fma(inverse, inverse, -rough));
    } else {
        rough = x == -infinity() ? T(0) : fabs(1 / sqrt(x));
        const T root = rounded_product(x, rough);
        const T excess = fma(fma(x, rough, -root), rough, fma(root, rough, T(-1)));
        lost = rounded_product(-rough / 2, excess);
    }
    return fabs(lost) < fabs(rough) ? rough + lost : rough;
}

template <class T> DEVICE T sigmoid(T x) {
    const T small = exp(-fabs(x));
    return (x < 0 ? small : T(1)) / (1 + small);
}

template <class T> DEVICE bool is_nan(T a) { return a != a; }

template <class T> DEVICE bool is_inf(T a) { return fabs(double(a)) == infinity(); }

template <class T> DEVICE bool is_finite(T a) { return fabs(double(a)) < infinity(); }

template <class T> DEVICE bool sign_bit(T a) {
    if constexpr (is_float<T>) return copysign(T(1), a) < 0;
    else return is_negative(a);
}

template <class T> DEVICE T bitwise_and(T a, T b) { return T(a & b); }

template <class T> DEVICE T bitwise_or(T a, T b) { return T(a | b); }

template <class T> DEVICE T bitwise_xor(T a, T b) { return T(a ^ b); }

template <class T> DEVICE T invert(T a) { return T(~a); }

template <class T> DEVICE T left_shift(T a, T b) {
    return uint64(b) < 8 * sizeof(T) ? T(widened(a) << b) : T(0);
}

template <class T> DEVICE T right_shift(T a, T b) {
    return uint64(b) < 8 * sizeof(T) ? T(a >> b) : is_negative(a) ? T(-1) : T(0);
}

template <class T> DEVICE T where(bool condition, T a, T b) { return condition ? a : b; }

// a * b, but exactly 0 where a is 0, even if b is not finite. It is never fused.
template <class T> DEVICE T times(T a, T b) { return a != 0 ? rounded_product(a, b) : T(0); }

// a * b, but exactly 0 where either is 0.
template <class T> DEVICE T times_either(T a, T b) { return b != 0 ? times(a, b) : T(0); }

// Threefry-2x32 with 20 rounds. The low half of each operand is its word 0.
DEVICE uint64 threefry(uint64 key, uint64 counter) {
    const uint32 low = uint32(key), high = uint32(key >> 32);
    const uint32 schedule[3] = {low, high, low ^ high ^ 0x1BD11BDAu};
    const int rotations[8] = {13, 15, 26, 6, 17, 29, 16, 24};
    uint32 x = uint32(counter) + low, y = uint32(counter >> 32) + high;
#pragma unroll
    for (int done = 0; done < 20; done++) {
        const int distance = rotations[done % 8], group = done / 4 + 1;
        x += y;
        y = (y << distance | y >> (32 - distance)) ^ x;
        if (done % 4 == 3) x += schedule[group % 3], y += schedule[(group + 1) % 3] + group;
    }
    return uint64(y) << 32 | x;
}
