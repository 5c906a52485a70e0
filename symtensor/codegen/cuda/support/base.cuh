#define DEVICE __device__ __forceinline__

using int8 = signed char;

using int16 = short;

using int32 = int;

using int64 = long long;

using uint8 = unsigned char;

using uint16 = unsigned short;

using uint32 = unsigned int;

using uint64 = unsigned long long;

// Sizes.
DEVICE int64 larger(int64 a, int64 b) { return a > b ? a : b; }

DEVICE int64 smaller(int64 a, int64 b) { return a < b ? a : b; }

DEVICE int64 quotient(int64 a, int64 b) { return floor_divide(a, b); }

DEVICE int64 wrap(int64 index, int64 size) { return index < 0 ? index + size : index; }

// An index, counted from the end if it is negative, or -1 if it is out of bounds.
DEVICE int64 position_in(int64 index, int64 size) {
    return index < -size || index >= size ? -1 : wrap(index, size);
}

// Teams of threads that share a piece of work. `sync` is for code that suits several teams.
struct Thread {
    static DEVICE int rank() { return 0; }
    static DEVICE int size() { return 1; }
    static DEVICE void sync() {}
};

struct Block {
    static DEVICE int rank() { return threadIdx.x; }
    static DEVICE int size() { return blockDim.x; }
    static DEVICE int warp() { return threadIdx.x / 32; }
    static DEVICE int warps() { return blockDim.x / 32; }
    static DEVICE void sync() { __syncthreads(); }
};

struct Grid {
    static DEVICE int rank() { return blockIdx.x * blockDim.x + threadIdx.x; }
    static DEVICE int size() { return gridDim.x * blockDim.x; }
    static DEVICE int warp() { return rank() / 32; }
    static DEVICE int warps() { return size() / 32; }
    static DEVICE int block() { return blockIdx.x; }
    static DEVICE int blocks() { return gridDim.x; }
};

DEVICE int lane() { return threadIdx.x % 32; }

// A thread's own array, interleaved with those of other threads so that accesses coalesce.
template <class T> struct Interleaved {
    T* first;
    int64 stride;
    DEVICE T& operator[](int64 i) const { return first[i * stride]; }
    DEVICE Interleaved operator+(int64 i) const { return {first + i * stride, stride}; }
};

// The earlier a failure, the higher its priority: by launch, then by position in the launch.
DEVICE uint64 priority(int64 launch, int64 position) {
    return ~(uint64(smaller(launch, (1 << 27) - 1)) << 36 | smaller(position, (1LL << 36) - 1));
}

// Every thread of a launch gets the same answer, as its own failures do not count.
DEVICE bool failed_before(const volatile uint64* status, int64 launch) {
    return status[0] > priority(launch, 0);
}

// The words of `status` are the priority of the first failure, a lock, its site and its details.
template <class... Details>
DEVICE void fail(uint64* status, int64 launch, int64 position, int site, Details... details) {
    const uint64 mine = priority(launch, position);
    if (atomicMax(status, mine) >= mine) return;
    while (atomicCAS(status + 1, 0ULL, 1ULL)) {}
    __threadfence();
    volatile uint64* words = status;
    if (words[0] == mine) {
        int at = 2;
        words[at] = site;
        ((words[++at] = details), ...);
    }
    __threadfence();
    atomicExch(status + 1, 0ULL);
}

#define WARP_REDUCTION(name, combine)                                        \
    template <class T> DEVICE T name(T x) {                                  \
        _Pragma("unroll") for (int gap = 16; gap > 0; gap /= 2)              \
            x = combine(x, T(__shfl_xor_sync(0xffffffffu, +x, gap)));        \
        return x;                                                            \
    }

WARP_REDUCTION(warp_sum, add)

WARP_REDUCTION(warp_prod, multiply)

WARP_REDUCTION(warp_max, maximum)

WARP_REDUCTION(warp_min, minimum)

template <class T> DEVICE void atomic_add(T* place, T value) {
    if constexpr (is_float<T>) {
        atomicAdd(place, value);
    } else if constexpr (sizeof(T) == 8) {
        atomicAdd((uint64*)place, uint64(value));
    } else if constexpr (sizeof(T) == 4) {
        atomicAdd((uint32*)place, uint32(value));
    } else {
        // There are no narrow atomics, so the whole word around the place is replaced.
        const uint32 byte = uint64(place) % 4, shift = 8 * byte;
        const uint32 mask = (sizeof(T) == 1 ? 0xffu : 0xffffu) << shift;
        uint32* word = (uint32*)((char*)place - byte);
        uint32 seen = *word, assumed;
        do {
            assumed = seen;
            const uint32 sum = uint32(add(T((assumed & mask) >> shift), value)) << shift;
            seen = atomicCAS(word, assumed, (assumed & ~mask) | (sum & mask));
        } while (seen != assumed);
    }
}

DEVICE void atomic_max(int64* place, int64 value) { atomicMax(place, value); }
