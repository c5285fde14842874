// Runs the unmodified CUDA kernels on the CPU, one block at a time. Include it in one translation unit, compiled with
// COMPILER_OPTIONS from cuda_on_cpu.py. The entry points are `launch` and `launch_packed`, at the end.
//
// A CUDA thread is a fiber, which is fast, or an OS thread under a sanitizer, which has to see real stacks and races.
#pragma once

#include <pthread.h>
#include <ucontext.h>

#include <algorithm>
#include <cstring>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <tuple>
#include <utility>
#include <vector>

namespace cuda_on_cpu {

struct Dim3 {
    unsigned x = 1, y = 1, z = 1;
    unsigned count() const { return x * y * z; }
    Dim3 position(unsigned index) const { return {index % x, index / x % y, index / x / y}; }
};

struct alignas(16) uint4 {
    unsigned x, y, z, w;
};

using Body = std::function<void()>;

static Dim3 gridDim, blockDim;

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)

static thread_local Dim3 blockIdx, threadIdx;

// With a single barrier, ThreadSanitizer would order a late waker after an early thread's next arrival and miss races.
static pthread_barrier_t barriers[2];
static thread_local unsigned barriers_passed;

static void __syncthreads() { pthread_barrier_wait(&barriers[barriers_passed++ % 2]); }

static bool run_grid(const Body& body) {
    for (auto& barrier : barriers) pthread_barrier_init(&barrier, nullptr, blockDim.count());
    std::vector<std::thread> threads;
    for (unsigned thread = 0; thread < blockDim.count(); ++thread) {
        threads.emplace_back([&body, thread] {
            threadIdx = blockDim.position(thread);
            for (unsigned block = 0; block < gridDim.count(); ++block) {
                blockIdx = gridDim.position(block);
                body();
                __syncthreads();  // the next block reuses the shared memory
            }
        });
    }
    for (auto& thread : threads) thread.join();
    for (auto& barrier : barriers) pthread_barrier_destroy(&barrier);
    return true;
}

#else

static Dim3 blockIdx, threadIdx;

using JumpBuffer = void* [5];

struct Fiber {
    JumpBuffer resume_point;
    bool at_barrier;
    char stack[64 * 1024];
};

static std::vector<std::unique_ptr<Fiber>> fibers;
static Fiber* running;
static JumpBuffer scheduler;
static const Body* fiber_body;

// swapcontext makes a system call at every switch, so contexts only start fibers and these jumps do the rest.
[[gnu::noipa]] static void jump(JumpBuffer to) { __builtin_longjmp(to, 1); }

[[gnu::noipa]] static void switch_fiber(JumpBuffer from, JumpBuffer to) {
    if (__builtin_setjmp(from) == 0) jump(to);
}

static void pause_fiber(bool at_barrier) {
    running->at_barrier = at_barrier;
    switch_fiber(running->resume_point, scheduler);
}

static void __syncthreads() { pause_fiber(true); }

static void fiber_main() {
    for (;;) {
        pause_fiber(false);
        (*fiber_body)();
    }
}

[[gnu::noipa]] static void add_fiber() {
    running = fibers.emplace_back(new Fiber).get();
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {.ss_sp = running->stack, .ss_flags = 0, .ss_size = sizeof running->stack};
    makecontext(&context, fiber_main, 0);
    if (__builtin_setjmp(scheduler) == 0) setcontext(&context);
}

static bool run_grid(const Body& body) {
    const unsigned threads = blockDim.count();
    while (fibers.size() < threads) add_fiber();
    fiber_body = &body;
    for (unsigned block = 0; block < gridDim.count(); ++block) {
        blockIdx = gridDim.position(block);
        unsigned waiting;
        do {
            waiting = 0;
            for (unsigned thread = 0; thread < threads; ++thread) {
                threadIdx = blockDim.position(thread);
                running = fibers[thread].get();
                switch_fiber(scheduler, running->resume_point);
                waiting += running->at_barrier;
            }
        } while (waiting == threads);
        if (waiting != 0) {
            fibers.clear();
            return false;
        }
    }
    return true;
}

#endif

using std::min;

#define __global__
#define __device__
#define __forceinline__ inline
#define __shared__ static
#define __launch_bounds__(threads)
#include <gather.cu>
#include <ssim.cu>

struct Kernel {
    unsigned max_threads;
    std::vector<size_t> offsets;  // of the parameters in a packed buffer
    size_t packed_bytes = 0;
    std::function<Body(void**)> bind;

    template <typename... Parameters>
    Kernel(void (*function)(Parameters...), unsigned max_threads) : max_threads(max_threads) {
        for (size_t size : {sizeof(Parameters)...}) {
            offsets.push_back((packed_bytes + size - 1) / size * size);
            packed_bytes = offsets.back() + size;
        }
        bind = [function](void** parameters) -> Body {
            std::tuple<Parameters...> values;
            std::apply([&](auto&... value) { (std::memcpy(&value, *parameters++, sizeof value), ...); }, values);
            return [function, values] { std::apply(function, values); };
        };
    }
};

static const std::map<std::string, Kernel> kernels = {
    {"ssim_gray_tiles", {ssim_gray_tiles, MAX_SSIM_THREADS}},
    {"ssim_color_tiles", {ssim_color_tiles, MAX_SSIM_THREADS}},
    {"ssim_add_tiles", {ssim_add_tiles, MAX_SSIM_THREADS}},
    {"gather_16", {gather_16, 1024}},
    {"gather_4", {gather_4, 1024}},
    {"gather_1", {gather_1, 1024}},
};

static std::mutex one_launch_at_a_time;

// Takes one pointer to each argument, like cuLaunchKernel's `kernelParams`, and returns when the kernel has run.
// False means an unknown name, a geometry that CUDA refuses, or a barrier that only some threads reached.
inline bool launch(const std::string& name, Dim3 grid, Dim3 block, void** parameters) {
    const auto kernel = kernels.find(name);
    if (kernel == kernels.end() || grid.count() == 0 || grid.y > 65535 || grid.z > 65535) return false;
    if (block.count() == 0 || block.count() > kernel->second.max_threads) return false;
    const std::lock_guard lock(one_launch_at_a_time);
    gridDim = grid;
    blockDim = block;
    return run_grid(kernel->second.bind(parameters));
}

// Takes the arguments in one buffer, as PyCUDA passes them in cuLaunchKernel's `extra`. Its size must be exact.
inline bool launch_packed(const std::string& name, Dim3 grid, Dim3 block, const void* buffer, size_t bytes) {
    const auto kernel = kernels.find(name);
    if (kernel == kernels.end() || bytes != kernel->second.packed_bytes) return false;
    std::vector<void*> parameters;
    for (size_t offset : kernel->second.offsets) parameters.push_back((char*)buffer + offset);
    return launch(name, grid, block, parameters.data());
}

}  // namespace cuda_on_cpu
