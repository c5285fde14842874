// target[i] = source[rows[i]], in words of 16, 4 or 1 bytes. The grid is (target rows, pieces of a row).

namespace {

template <typename Word>
__device__ __forceinline__ void gather(const Word* __restrict__ source, const int* __restrict__ rows,
                                       Word* __restrict__ target, long long row_words) {
    source += rows[blockIdx.x] * row_words;
    target += blockIdx.x * row_words;
#pragma unroll 1  // most rows take one turn, and unrolling would put a 64-bit division ahead of it
    for (long long word = blockIdx.y * blockDim.x + threadIdx.x; word < row_words; word += gridDim.y * blockDim.x) {
        target[word] = source[word];
    }
}

}  // namespace

extern "C" __global__ void gather_16(const uint4* source, const int* rows, uint4* target, long long row_words) {
    gather(source, rows, target, row_words);
}

extern "C" __global__ void gather_4(const unsigned* source, const int* rows, unsigned* target, long long row_words) {
    gather(source, rows, target, row_words);
}

extern "C" __global__ void gather_1(const unsigned char* source, const int* rows, unsigned char* target,
                                    long long row_words) {
    gather(source, rows, target, row_words);
}
