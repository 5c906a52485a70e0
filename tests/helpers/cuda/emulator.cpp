// Runs a grid on one host thread. A CUDA thread is a fiber, which runs until it has to wait.
// Each warp gets as far ahead of the next as barriers let it, so a missing barrier shows.
#undef _FORTIFY_SOURCE  // its longjmp refuses to change stacks
#include <setjmp.h>
#include <stdlib.h>
#include <ucontext.h>

enum State { READY, AT_SHUFFLE, AT_BARRIER, DONE };
enum Verdict { FINE, SHUFFLE_WITHOUT_WHOLE_WARP, BARRIER_WITHOUT_WHOLE_BLOCK };
constexpr int WARP = 32, MOST_THREADS = 1024, STACK_BYTES = 1 << 20;

struct Fiber {
    ucontext_t context;
    jmp_buf registers;
    bool has_run;
    State state;
    int partner;
    unsigned long long sent, received;
};

static Fiber fibers[MOST_THREADS], scheduler;
static void (*kernel)(void**);
static void** arguments;

extern "C" {
struct { unsigned x; } threadIdx, blockIdx, blockDim, gridDim;
}

static void switch_to(Fiber& to, Fiber& from) {
    from.has_run = true;
#ifdef __SANITIZE_ADDRESS__
    swapcontext(&from.context, &to.context);
#else
    // Unlike swapcontext, these make no system call.
    if (_setjmp(from.registers)) return;
    if (to.has_run) _longjmp(to.registers, 1);
    setcontext(&to.context);
#endif
}

static void wait(State state) {
    fibers[threadIdx.x].state = state;
    switch_to(scheduler, fibers[threadIdx.x]);
}

static void serve() {
    for (;;) {
        kernel(arguments);
        wait(DONE);
    }
}

static void prepare(Fiber& fiber, bool afresh) {
    if (afresh || !fiber.has_run) {
        void* stack = fiber.context.uc_stack.ss_sp;
        getcontext(&fiber.context);
        fiber.context.uc_stack.ss_sp = stack ? stack : malloc(STACK_BYTES);
        fiber.context.uc_stack.ss_size = STACK_BYTES;
        makecontext(&fiber.context, serve, 0);
        // Or else AddressSanitizer would wipe its record of the whole stack at every switch.
        fiber.context.uc_stack.ss_size = 0;
        fiber.has_run = false;
    }
    fiber.state = READY;
}

static int count(int first, int size, State state) {
    int found = 0;
    for (int i = first; i < first + size; ++i) found += fibers[i].state == state;
    return found;
}

static Verdict run_warp(int first, int size, bool backward) {
    for (;;) {
        for (int i = 0; i < size; ++i) {
            threadIdx.x = first + (backward ? size - 1 - i : i);
            if (fibers[threadIdx.x].state == READY) switch_to(fibers[threadIdx.x], scheduler);
        }
        const int shuffling = count(first, size, AT_SHUFFLE);
        if (shuffling != WARP) return shuffling ? SHUFFLE_WITHOUT_WHOLE_WARP : FINE;
        for (int i = first; i < first + size; ++i) {
            fibers[i].received = fibers[fibers[i].partner].sent;
            fibers[i].state = READY;
        }
    }
}

static Verdict run_block(int threads, bool backward) {
    for (int i = 0; i < threads; ++i) prepare(fibers[i], fibers[i].state != DONE);
    const int warps = (threads + WARP - 1) / WARP;
    for (;;) {
        for (int i = 0; i < warps; ++i) {
            const int first = WARP * (backward ? warps - 1 - i : i), left = threads - first;
            if (Verdict found = run_warp(first, left < WARP ? left : WARP, backward)) return found;
        }
        const int waiting = count(0, threads, AT_BARRIER);
        if (waiting != threads) return waiting ? BARRIER_WITHOUT_WHOLE_BLOCK : FINE;
        for (int i = 0; i < threads; ++i) fibers[i].state = READY;
    }
}

extern "C" void __syncthreads() { wait(AT_BARRIER); }

extern "C" unsigned long long emulated_shuffle(unsigned, unsigned long long bits, int lane_mask) {
    Fiber& fiber = fibers[threadIdx.x];
    fiber.sent = bits;
    fiber.partner = threadIdx.x ^ lane_mask;
    wait(AT_SHUFFLE);
    return fiber.received;
}

extern "C" int emulate(void (*entry)(void**), void** values, int blocks, int threads, int backward) {
    kernel = entry;
    arguments = values;
    gridDim.x = blocks;
    blockDim.x = threads;
    for (int i = 0; i < blocks; ++i) {
        blockIdx.x = backward ? blocks - 1 - i : i;
        if (Verdict found = run_block(threads, backward)) return found;
    }
    return FINE;
}
