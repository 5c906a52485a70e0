"""The cost model: every number by which the compiler chooses between equally correct strategies.

Read one as `costs.NAME` at the moment of use, never by `from symtensor.costs import NAME`. The
fuzzer changes them here, so that small programs take the paths of large ones. Work is counted in
simple operations, as `codegen/op_counts.py` counts it. The support code keeps its own numbers,
such as the shapes of its product kernels, because it must run without this package.
"""

# The processor.

#: The elements in a typical SIMD register.
LANES = 8
#: A step with fewer elements than this leaves most SIMD lanes idle.
NARROW_STEP = 4
#: A loop's state of up to this many elements stays in registers.
REGISTER_STATE = 64
#: In a matrix product, this many multiplications take about as long as one other operation.
PRODUCT_SPEEDUP = 8

# Guesses at sizes that are not known while compiling.

#: Any named size, as the passes and the backward rules see it.
LIKELY_SIZE = 100
#: The number of steps of a loop, as the schedules see it.
LIKELY_STEPS = 1_000
#: On the CPU: an axis of what a step works on, and an axis in a program that has no loop.
LIKELY_WIDTH, LIKELY_LENGTH = 32, 1_000_000
#: On a GPU, taking a large array for a small one costs far more than the reverse, so this is high.
GPU_LIKELY_LENGTH = 100_000

# What a forward loop saves for its backward loop.

#: A costly value is saved if it has at most this many elements, or at most this many times as
#: many as the carries. A larger one is recomputed, as its history would dominate the memory.
SAVED_ELEMENTS, SAVED_GROWTH = 64, 4
#: A function such as `exp` is saved whatever its size, if all such histories of a loop take at most
#: this many bytes. They then stay in the last cache, from which loading is faster than computing.
REUSED_BYTES = 2**24
#: A loop whose history is known to take more bytes gets checkpoints. They cost another run of
#: the loop, which is more than a smaller history loses by not fitting the cache.
LARGEST_HISTORY = 2**30
#: What is computed from slices of a carry is saved in its place, up to this many times its size.
SAVED_INSTEAD = 1.1
#: With at most this much state, the processor waits for each operation of a step in turn.
LATENCY_BOUND_STATE = 8
#: In such a step, loading a saved value is faster than redoing this many operations in a row.
LONG_CHAIN = 5
#: An array of up to this many elements is saved, and added to, as a whole.
SMALL_ARRAY = 64
#: So is a larger one, if a step touches at least one in this many of its elements anyway.
COVERING_SHARE = 8

# Raising loops over indices to scans and maps.

#: A recurrence that reads what it wrote up to this many steps ago carries those values.
LONGEST_DELAY = 8
#: Each read of an array is compared with each write, so a step of more than these stays as it is.
MOST_RAISED_READS, MOST_RAISED_WRITES = 128, 32
#: Both sides of a branch are computed if they cost no more than this: in a recurrence, in lanes.
SELECTED_COST, SELECTED_COST_IN_LANES = 24, 120
#: Up to this many elements are as cheap to select as to branch for.
SELECTED_ELEMENTS = 16

# Jacobians.

#: A Jacobian takes as many directions together as fit this memory, and enough to fill some lanes.
JACOBIAN_BYTES, FEWEST_DIRECTIONS = 2**26, 4
#: If the length of a loop with a history is not known, it takes no more than this many.
DIRECTIONS_AT_ANY_LENGTH = 16

# Loops that record their steps.

#: The first room for the records of a loop of unknown length: so many elements, but at least so
#: many steps. Memory that is never touched costs nothing, while too little costs a second run.
RECORDED_ELEMENTS, RECORDED_STEPS = 2**21, 64

# The passes.

#: A product with fewer multiplications than this is as fast inside its loop as outside.
SMALL_PRODUCT = 256
#: A value that leaves a loop is kept for every step, so it may be at most this many times as
#: large as the carries and sequence elements of a step.
MOVED_GROWTH = 8
#: Histories of up to this many elements stay in cache. Longer ones cost more than a product whose
#: factors are larger than its result gains by leaving its loop.
CACHED_HISTORY = 2**17
#: A vector of up to this length is faster as separate scalars than shuffled in a register. In a
#: batch the rows fill the lanes instead, so longer vectors gain too.
COMPONENTS, COMPONENTS_IN_BATCH = 4, 8
#: Fewer uses of a matrix formula than this stay apart, which lets them share powers of the matrix.
FEWEST_STACKED = 3

# How a CPU splits the rows of a batched loop into blocks.

#: A batch whose whole state has at most this many elements is in registers already.
UNSPLIT_STATE = 64
#: The fewest and the best number of rows that share a weight matrix, to reuse what is loaded of it.
FEWEST_SHARING_ROWS, BEST_SHARING_ROWS = 8, 16
#: Each block keeps a partial weight gradient, so blocks are few, and fewer under checkpoints.
MOST_BLOCKS, MOST_CHECKPOINTED_BLOCKS = 16, 8
#: The sizes of block in which narrow rows share lanes, best first. The second kind wastes lanes.
LANE_BLOCKS, ODD_LANE_BLOCKS = (32, 16), range(31, 11, -1)
#: Up to this many narrow rows gain more from sharing lanes than from being blocks of their own.
FEW_NARROW_ROWS = 256

# Lowering.

#: A value is a tile, and lives in registers, if it has at most this many elements or bytes.
TILE_ELEMENTS, TILE_BYTES = 64, 512
#: Each operation on a tile is unrolled, and code without loops runs too briefly to repay that. So
#: if its vectors of more than SHORT_TILE elements add up to more than this, they stay in memory.
SHORT_TILE, UNROLLED_ELEMENTS = 16, 8192
#: That needs this many pointwise operations for each reduction or product, which ends a loop.
LONG_FORMULA = 20
#: A reduction, product or factorisation of more than SHORT_TILE elements takes as long to compile
#: as this many pointwise operations, since it is unrolled or has loops of its own.
COMPILING_A_KERNEL = 30
#: Each row of a tile takes a register, however short the row is.
TILE_ROWS = 16
#: A tile's factorisation is unrolled, so its code grows with the cube of this order.
TILE_FACTORISATION = 8
#: A tile times a matrix stays in registers while no side of the matrix is longer than this.
TILE_PRODUCT_SIDE = 128
#: A join of at most this many pieces, or an update, is pointwise work if one piece is at least this
#: share of it. Each piece costs something at every element, but none is stored.
MOST_OVERLAID_PIECES, OVERLAID_SHARE = 3, 0.7
#: Work of at most this cost is cheaper to redo in each kernel that needs it than to store.
REDO_COST = 3
#: The most work in one fused expression, which bounds how deeply it nests.
FUSED_COST = 200
#: Compile time grows faster than a function's length, so straight code is cut after this many
#: statements: on the CPU, and on a GPU.
LONGEST_STAGE, GPU_LONGEST_KERNEL = 500, 400

# Rounding error in single precision.

#: A sum of more terms than this, or of an unknown number, accumulates in float64.
SHORT_SUM = 1024
#: The same for a filter's gradient, which may have more terms because the lanes share them.
SHORT_FILTER_SUM = 8192
#: A gradient's matrix product adds up at most this many terms at a time.
LONGEST_PRODUCT = 8192

# The CPU's schedule.

#: Less work than this does not repay a compiled function of its own and a hand-over to threads.
THREADED_COST = 400_000
#: From this much work on, BLAS runs a product on its own threads.
BLAS_COST = 2**25
#: A loop that is sure to do less work than this ends before anyone could interrupt it.
BRIEF_COST = 5_000_000
#: The work that a thread takes at once: from a kernel, and from a stack of problems.
CHUNK_COST, STACK_CHUNK_COST = 100_000, 200_000
#: A thread's part of a product has at least this many rows or columns, to repay its packing.
PART_ROWS, PART_COLUMNS = 48, 64
#: Parts are multiples of this, so that they fill registers, and there are at most this many.
PART_ROUNDING, MOST_PARTS = 16, 16
#: A reduction over at most this many rows keeps its totals in registers and strides through them.
FEW_REDUCED_ROWS = 128
#: An array of this many bytes is prefetched. The processor does so only in short loops.
STREAMED_BYTES = 2**22
#: Each call of a Fourier transform makes its own tables, which cost about as much as one row.
FEWEST_FOURIER_ROWS = 4

# Convolutions on the CPU.

#: The patches of one piece take about this much memory, so that they stay in cache.
PATCH_BYTES = 128 * 1024
#: With fewer columns of patches, a product spends too long reading or adding to its filter.
FEWEST_PATCH_COLUMNS, MOST_PATCH_COLUMNS = 256, 1024
#: Columns in multiples of this fill the registers of a product.
PATCH_ROUNDING = 16
#: A filter's gradient is summed in parts, for threads: as many as fit in this many elements.
FEWEST_FILTER_PARTS, MOST_FILTER_PARTS, FILTER_PARTS_ELEMENTS = 2, 16, 2**20
#: The most running sums that a kernel keeps in registers.
REGISTER_SUMS = 12
#: Channels are shared out until there are this many jobs, or a product has only this many rows.
ENOUGH_JOBS, FEWEST_JOB_ROWS = 8, 64

# Peeling the last step off a backward loop.

#: A copy of a step may have this many statements. All larger ones may add this share to a program.
PEELED_STATEMENTS, PEELED_SHARE = 100, 0.5
#: A loop takes about as long to compile as this many statements.
STATEMENTS_PER_LOOP = 8

# The GPU's schedule. These are estimates, which no device has confirmed.

#: The cycles for a call of a library, for a launch, for a barrier, and for one operation.
GPU_LIBRARY_CALL, GPU_LAUNCH, GPU_BARRIER, GPU_OPERATION = 200_000, 10_000, 100, 4
#: How many threads, and how many blocks, make full progress at once.
GPU_BUSY_THREADS, GPU_BUSY_BLOCKS = 30_000, 500
#: A reduction is cut into parts until it has this many threads, which fill a large device.
GPU_FULL_DEVICE = 2**17
#: But it has at most this many parts, and leaves each thread at least this many terms.
GPU_MOST_PARTS, GPU_TERMS_PER_THREAD = 2048, 16
#: A block covers this many elements in about the time that a launch takes.
GPU_BLOCK_ELEMENTS = 2**16
#: With more multiplications to a row, one product for all rows gains by reusing its matrix.
GPU_ROW_PRODUCT = 2**11
#: One block factorises a matrix of up to this order. Larger ones go to cuSOLVER.
GPU_BLOCK_FACTORISATION = 64
#: The same for the short and the long side of a matrix in `eigh`, `qr` and `svd`.
GPU_SHORT_SIDE, GPU_LONG_SIDE = 32, 256
#: One block sorts a row of up to this length, in shared memory.
GPU_BLOCK_SORT = 2048
#: A loop that is one kernel transforms rows of up to this length itself, without cuFFT.
GPU_FOURIER_IN_KERNEL = 4096

# Code of its own for a named size.

#: A loop's state gains little by a fixed size beyond this.
LARGEST_FIXED_STATE = 128
#: A function keeps at most this many programs besides the general one.
MOST_VARIANTS = 16
#: A step takes about as long to compile as to run this many times, forwards or backwards.
STEPS_BEFORE_FIXING = 2_000_000

# Plain Python.

#: A `for` of this few steps, with no loop or branch in it, is unrolled.
UNROLLED_STEPS = 4
#: One that appends to a list is unrolled up to this many steps, and stacks its items beyond.
UNROLLED_APPENDS = 16
#: A loop that computes constants alone runs in Python, if it takes no more steps than this.
EAGER_STEPS = 10_000
#: If a function cannot be traced with real loops, those of up to so many steps are unrolled.
UNROLLED_AS_LAST_RESORT = 1000
#: Shapes whose varying axis is this short get code of their own, after so many calls.
SHORT_AXIS, CALLS_BEFORE_FIXING = 32, 200
