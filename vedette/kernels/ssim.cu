// Batched, fused SSIM of uint8 NHWC frames. cpu.py explains the arithmetic, and geometry.py supplies the macros.
//
// Channels stay interleaved: a "value" is one channel of one pixel. A block scores one tile of one frame, and each
// thread walks down one column of windows. It filters rows across from shared memory, keeps the last eleven results in
// registers and filters those down, so a tile writes a single float. Sums run in a fixed order, with no atomics.

namespace {

constexpr int RADIUS = 5;
constexpr int SIZE = 2 * RADIUS + 1;

struct alignas(8) Value {  // fetched from shared memory by one instruction
    float sum, difference;
};

struct Moments {
    float mean, variance;
};

__device__ __forceinline__ float weight(int distance) {
    constexpr float weights[] = {WEIGHT_0, WEIGHT_1, WEIGHT_2, WEIGHT_3, WEIGHT_4, WEIGHT_5};
    return weights[distance];
}

__device__ __forceinline__ Moments moments_across(const float (&taps)[SIZE]) {
    float shift = 0.0f, squares = 0.0f;
#pragma unroll
    for (int tap = 1; tap <= RADIUS; ++tap) {
        const float before = taps[RADIUS - tap] - taps[RADIUS], after = taps[RADIUS + tap] - taps[RADIUS];
        shift += weight(tap) * (before + after);
        squares += weight(tap) * (before * before + after * after);
    }
    return {taps[RADIUS] + shift, squares - shift * shift};
}

__device__ __forceinline__ Moments moments_down(const Moments (&ring)[SIZE], int newest) {
    const int middle = newest + SIZE - RADIUS;
    const Moments centre = ring[middle % SIZE];
    float shift = 0.0f, squares = weight(0) * centre.variance;
#pragma unroll
    for (int tap = 1; tap <= RADIUS; ++tap) {
        const Moments up = ring[(middle - tap) % SIZE], down = ring[(middle + tap) % SIZE];
        const float above = up.mean - centre.mean, below = down.mean - centre.mean;
        shift += weight(tap) * (above + below);
        squares += weight(tap) * ((above * above + up.variance) + (below * below + down.variance));
    }
    return {centre.mean + shift, squares - shift * shift};
}

__device__ __forceinline__ float window_score(Moments sum, Moments difference) {
    const float brightness = sum.mean * sum.mean + 2.0f * C1, brightness_gap = difference.mean * difference.mean;
    const float contrast = sum.variance + 2.0f * C2;
    return ((brightness - brightness_gap) * (contrast - difference.variance)) /
           ((brightness + brightness_gap) * (contrast + difference.variance));
}

// Every thread of the block must call this. Only thread 0 gets the total.
template <typename Number>
__device__ __forceinline__ Number block_total(Number own) {
    constexpr unsigned GROUPS = 8;
    __shared__ Number totals[MAX_SSIM_THREADS];
    totals[threadIdx.x] = own;
    __syncthreads();
    if (threadIdx.x < GROUPS) {
        for (unsigned other = threadIdx.x + GROUPS; other < blockDim.x; other += GROUPS) own += totals[other];
        totals[threadIdx.x] = own;
    }
    __syncthreads();
    if (threadIdx.x == 0) {
        for (unsigned group = 1; group < GROUPS; ++group) own += totals[group];
    }
    return own;
}

// The grid is (frames, strips of blockDim.x windows across, bands of band_rows windows down).
template <int CHANNELS>
__device__ __forceinline__ void score_tile(const unsigned char* __restrict__ first,
                                           const unsigned char* __restrict__ second, float* __restrict__ tile_scores,
                                           int height, int width, int band_rows, float divisor) {
    constexpr int REACH = (SIZE - 1) * CHANNELS;
    __shared__ Value lines[SIZE][MAX_SSIM_THREADS + REACH];

    const int row_values = width * CHANNELS;
    const int left = blockIdx.y * blockDim.x, top = blockIdx.z * band_rows;
    const int columns = min(int(blockDim.x), row_values - REACH - left);
    const int rows = min(band_rows + SIZE - 1, height - top);
    const long long corner = (static_cast<long long>(blockIdx.x) * height + top) * row_values + left;
    first += corner;
    second += corner;

    Moments sums[SIZE] = {}, differences[SIZE] = {};
    float total = 0.0f;
    // Eleven rows a turn make every index into the rings a constant, which is what keeps them in registers.
#pragma unroll 1
    for (int start = 0; start < rows; start += SIZE) {
#pragma unroll 1
        for (int x = threadIdx.x; x < columns + REACH; x += blockDim.x) {
#pragma unroll
            for (int line = 0; line < SIZE; ++line) {
                const int index = min(start + line, rows - 1) * row_values + x;  // no branch, so the loads overlap
                const float a = first[index], b = second[index];
                lines[line][x] = {a + b, a - b};
            }
        }
        __syncthreads();
        if (int(threadIdx.x) < columns) {
#pragma unroll
            for (int line = 0; line < SIZE; ++line) {
                if (start + line >= rows) break;
                float sum_taps[SIZE], difference_taps[SIZE];
#pragma unroll
                for (int tap = 0; tap < SIZE; ++tap) {
                    const Value value = lines[line][threadIdx.x + tap * CHANNELS];
                    sum_taps[tap] = value.sum;
                    difference_taps[tap] = value.difference;
                }
                sums[line] = moments_across(sum_taps);
                differences[line] = moments_across(difference_taps);
                if (start + line >= SIZE - 1) {
                    total += window_score(moments_down(sums, line), moments_down(differences, line));
                }
            }
        }
        __syncthreads();
    }

    total = block_total(total);
    const long long tile = (static_cast<long long>(blockIdx.x) * gridDim.z + blockIdx.z) * gridDim.y + blockIdx.y;
    if (threadIdx.x == 0) tile_scores[tile] = total / divisor;
}

}  // namespace

extern "C" __global__ void __launch_bounds__(MAX_SSIM_THREADS)
    ssim_gray_tiles(const unsigned char* first, const unsigned char* second, float* tile_scores, int height, int width,
                    int band_rows, float divisor) {
    score_tile<1>(first, second, tile_scores, height, width, band_rows, divisor);
}

extern "C" __global__ void __launch_bounds__(MAX_SSIM_THREADS)
    ssim_color_tiles(const unsigned char* first, const unsigned char* second, float* tile_scores, int height, int width,
                     int band_rows, float divisor) {
    score_tile<3>(first, second, tile_scores, height, width, band_rows, divisor);
}

// One block a frame, for frames of more than one tile.
extern "C" __global__ void __launch_bounds__(MAX_SSIM_THREADS)
    ssim_add_tiles(const float* __restrict__ tile_scores, float* __restrict__ scores, int tiles, float divisor) {
    tile_scores += static_cast<long long>(blockIdx.x) * tiles;
    double total = 0.0;
    for (int tile = threadIdx.x; tile < tiles; tile += blockDim.x) total += tile_scores[tile];
    total = block_total(total);
    if (threadIdx.x == 0) scores[blockIdx.x] = float(total) / divisor;
}
