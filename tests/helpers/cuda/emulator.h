// What NVRTC gives a kernel, for g++. Like NVRTC, it includes no standard header.
#pragma once

#define __device__
#define __global__
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(threads)
// Blocks run one after another, so they can all use the same memory.
// Between launches it is spoilt, unless the sanitizer is to guard each array.
#ifdef __SANITIZE_ADDRESS__
#define __shared__ static
#else
#define __shared__ static __attribute__((section("shared_memory")))
#endif
extern "C" {
static char in_shared_memory __attribute__((section("shared_memory"), used));
extern char __start_shared_memory[], __stop_shared_memory[];
void spoil_shared_memory() {
    __builtin_memset(__start_shared_memory, 0xff, __stop_shared_memory - __start_shared_memory);
}
}

struct EmulatedIndex { unsigned x; };
extern "C" {
extern EmulatedIndex threadIdx, blockIdx, blockDim, gridDim;
void __syncthreads();
unsigned long long emulated_shuffle(unsigned mask, unsigned long long bits, int lane_mask);
}

template <class T> T shuffle_bits(unsigned mask, T value, int lane_mask) {
    unsigned long long bits = 0;
    __builtin_memcpy(&bits, &value, sizeof value);
    bits = emulated_shuffle(mask, bits, lane_mask);
    __builtin_memcpy(&value, &bits, sizeof value);
    return value;
}

// Only the types that CUDA has. A thread is never interrupted, so every update is atomic.
#define SHUFFLE(T) inline T __shfl_xor_sync(unsigned m, T x, int l) { return shuffle_bits(m, x, l); }
#define ATOMIC(name, T, next) inline T name(T* p, T x) { T old = *p; *p = next; return old; }
#define COMPARE_AND_SWAP(T) \
    inline T atomicCAS(T* p, T expected, T x) { T old = *p; *p = old == expected ? x : old; return old; }
SHUFFLE(int) SHUFFLE(unsigned) SHUFFLE(long long) SHUFFLE(unsigned long long)
SHUFFLE(float) SHUFFLE(double)
ATOMIC(atomicAdd, unsigned, old + x) ATOMIC(atomicAdd, unsigned long long, old + x)
ATOMIC(atomicAdd, float, old + x) ATOMIC(atomicAdd, double, old + x)
ATOMIC(atomicMax, long long, x > old ? x : old)
ATOMIC(atomicMax, unsigned long long, x > old ? x : old)
ATOMIC(atomicExch, unsigned long long, x)
COMPARE_AND_SWAP(unsigned) COMPARE_AND_SWAP(unsigned long long)
inline void __threadfence() {}
inline long long __double_as_longlong(double x) { return __builtin_bit_cast(long long, x); }
inline double __longlong_as_double(long long bits) { return __builtin_bit_cast(double, bits); }

// The compiler contracts everything else, as NVRTC does, but cannot see through a volatile.
inline float __fmul_rn(float x, float y) { volatile float product = x * y; return product; }
inline double __dmul_rn(double x, double y) { volatile double product = x * y; return product; }
inline float fma(float x, float y, float z) { return __builtin_fmaf(x, y, z); }
extern "C" double fma(double, double, double) noexcept;

#define UNARY(name) \
    extern "C" double name(double) noexcept; \
    inline float name(float x) { return __builtin_##name##f(x); }
#define BINARY(name) \
    extern "C" double name(double, double) noexcept; \
    inline float name(float x, float y) { return __builtin_##name##f(x, y); }
UNARY(fabs) UNARY(floor) UNARY(ceil) UNARY(trunc) UNARY(rint) UNARY(sqrt) UNARY(cbrt)
UNARY(exp) UNARY(exp2) UNARY(expm1) UNARY(log) UNARY(log2) UNARY(log10) UNARY(log1p)
UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan)
UNARY(sinh) UNARY(cosh) UNARY(tanh) UNARY(asinh) UNARY(acosh) UNARY(atanh)
UNARY(erf) UNARY(erfc) UNARY(lgamma) UNARY(tgamma)
BINARY(pow) BINARY(fmod) BINARY(atan2) BINARY(hypot) BINARY(copysign) BINARY(nextafter)

#undef SHUFFLE
#undef ATOMIC
#undef COMPARE_AND_SWAP
#undef UNARY
#undef BINARY
