// A strict libcuda.so.1 over host memory, for the real PyCUDA and cuda-bindings. Kernels run from their own source.
//
// Queued work runs only when something waits for it, and new memory holds junk, so a missing wait gives a wrong answer.
// Misuse that a GPU might forgive is refused and counted. Functions that are not defined here return "not supported".

#include <cuda.h>
#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>
#include <deque>
#include <set>

#include "cuda_on_cpu.hpp"

using Work = std::function<void()>;

struct CUctx_st {};
struct CUmod_st {};
struct CUfunc_st {
    std::string name;
};
struct CUgraph_st {
    std::vector<Work> steps;
};
struct CUgraphExec_st : CUgraph_st {};
struct CUstream_st {
    std::deque<Work> queue;
    size_t finished = 0;
    CUgraph capture = nullptr;
    bool capture_spoilt = false;

    size_t queued() const { return finished + queue.size(); }
    void run_until(size_t position) {
        for (; finished < position; ++finished) {
            queue.front()();
            queue.pop_front();
        }
    }
};
struct CUevent_st {
    CUstream stream = nullptr;
    size_t position = 0;
    void wait() const {
        if (stream) stream->run_until(position);
    }
};

namespace {

enum class Memory { device, pinned };
struct Allocation {
    size_t bytes;
    Memory kind;
};

CUctx_st primary;
thread_local std::vector<CUcontext> context_stack;
thread_local CUstream capturing = nullptr;
std::map<CUdeviceptr, Allocation> allocations;
std::set<const void*> handles;
std::set<CUstream> streams;
std::map<std::string, long> counters;  // tests read and set these; a non-zero `fail NAME` is what NAME returns

CUresult refuse(const char* function, const char* why, CUresult status = CUDA_ERROR_INVALID_VALUE) {
    std::fprintf(stderr, "simulated driver: %s: %s\n", function, why);
    ++counters["refusals"];
    return status;
}

#define REQUIRE(condition) \
    if (!(condition)) return refuse(__func__, "expected " #condition)
#define ENTER()          \
    ++counters[__func__]; \
    if (long status = counters[std::string("fail ") + __func__]) return CUresult(status)
#define IN_CONTEXT() \
    ENTER();         \
    REQUIRE(!context_stack.empty() && counters["retains"] > 0)
// What a capture forbids also spoils it.
#define OUTSIDE_CAPTURE() \
    IN_CONTEXT();         \
    if (capturing) return capturing->capture_spoilt = true, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED

const Allocation* holder(CUdeviceptr address, size_t bytes) {
    auto next = allocations.upper_bound(address);
    if (next == allocations.begin()) return nullptr;
    const auto& [start, allocation] = *--next;
    return address + bytes <= start + allocation.bytes ? &allocation : nullptr;
}

bool pinned(const void* address, size_t bytes) {
    const Allocation* allocation = holder(CUdeviceptr(address), bytes);
    return allocation && allocation->kind == Memory::pinned;
}

CUdeviceptr allocate(size_t bytes, Memory kind) {
    void* memory = std::aligned_alloc(256, (bytes + 255) / 256 * 256);
    std::memset(memory, 0xFF, bytes);
    allocations[CUdeviceptr(memory)] = {bytes, kind};
    return CUdeviceptr(memory);
}

CUresult release(CUdeviceptr address, Memory kind) {
    REQUIRE(allocations.contains(address) && allocations[address].kind == kind);
    for (CUstream stream : streams) stream->run_until(stream->queued());
    allocations.erase(address);
    std::free((void*)address);
    return CUDA_SUCCESS;
}

template <typename Handle>
CUresult create(Handle** handle, Handle value = {}) {
    handles.insert(*handle = new Handle(std::move(value)));
    return CUDA_SUCCESS;
}

// The memory is kept, so that a stale handle can never pass for a new one.
CUresult destroy(const void* handle) {
    REQUIRE(handles.erase(handle));
    return CUDA_SUCCESS;
}

CUresult enqueue(CUstream stream, Work work) {
    REQUIRE(streams.contains(stream));  // which the default stream is not
    if (stream->capture) {
        stream->capture->steps.push_back(std::move(work));
    } else {
        stream->queue.push_back(std::move(work));
    }
    return CUDA_SUCCESS;
}

CUresult not_supported() { return CUDA_ERROR_NOT_SUPPORTED; }

}  // namespace

extern "C" {

long simulator_get(const char* name) { return counters[name]; }
void simulator_set(const char* name, long value) { counters[name] = value; }
long simulator_live_objects() { return allocations.size() + handles.size() + context_stack.size() + counters["retains"]; }
bool simulator_holds(CUdeviceptr address, size_t bytes) { return holder(address, bytes); }
bool simulator_has_context() { return !context_stack.empty(); }
bool simulator_is_capturing() { return capturing; }

CUresult cuGetProcAddress(const char* name, void** function, int, cuuint64_t, CUdriverProcAddressQueryResult* result) {
    static void* self = dlopen("libcuda.so.1", RTLD_NOW);
    *function = dlsym(self, (std::string(name) + "_v2").c_str());
    if (!*function) *function = dlsym(self, name);
    if (!*function) *function = (void*)not_supported;
    if (result) *result = CU_GET_PROC_ADDRESS_SUCCESS;
    return CUDA_SUCCESS;
}

// NVRTC looks for the driver's compilation cache here, without checking that the function exists.
CUresult cuGetExportTable(const void** table, const CUuuid*) { return *table = nullptr, not_supported(); }

CUresult cuGetErrorString(CUresult status, const char** text) {
    static std::map<CUresult, std::string> texts;
    *text = texts.try_emplace(status, "error " + std::to_string(status)).first->second.c_str();
    return CUDA_SUCCESS;
}
CUresult cuGetErrorName(CUresult status, const char** text) { return cuGetErrorString(status, text); }

CUresult cuInit(unsigned) {
    ENTER();
    return CUDA_SUCCESS;
}
CUresult cuDriverGetVersion(int* version) { return *version = CUDA_VERSION, CUDA_SUCCESS; }
CUresult cuDeviceGetCount(int* count) { return *count = 1, CUDA_SUCCESS; }
CUresult cuDeviceGet(CUdevice* device, int ordinal) { return *device = ordinal, CUDA_SUCCESS; }
CUresult cuDeviceGetName(char* name, int length, CUdevice) {
    std::snprintf(name, length, "Simulated GPU %ld", counters["model"]);
    return CUDA_SUCCESS;
}
CUresult cuDeviceComputeCapability(int* major, int* minor, CUdevice) { return *major = 8, *minor = 7, CUDA_SUCCESS; }
CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice) {
    switch (attribute) {
        case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return *value = 8, CUDA_SUCCESS;
        case CU_DEVICE_ATTRIBUTE_INTEGRATED: return *value = counters["integrated"], CUDA_SUCCESS;
        default: return refuse(__func__, "an attribute that is not simulated");
    }
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice) {
    ENTER();
    ++counters["retains"];
    return *context = &primary, CUDA_SUCCESS;
}
CUresult cuDevicePrimaryCtxRelease(CUdevice) {
    REQUIRE(counters["retains"]-- > 1);  // the last release would reset the context under TensorRT
    return CUDA_SUCCESS;
}
CUresult cuDevicePrimaryCtxSetFlags(CUdevice, unsigned flags) { return counters["context flags"] = flags, CUDA_SUCCESS; }
CUresult cuCtxDetach(CUcontext) { return refuse(__func__, "a primary context must be released instead"); }
CUresult cuCtxPushCurrent(CUcontext context) {
    REQUIRE(context == &primary && counters["retains"] > 0);
    context_stack.push_back(context);
    return CUDA_SUCCESS;
}
CUresult cuCtxPopCurrent(CUcontext* context) {
    REQUIRE(!context_stack.empty());
    if (context) *context = context_stack.back();
    context_stack.pop_back();
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
    OUTSIDE_CAPTURE();
    REQUIRE(bytes > 0);
    return *address = allocate(bytes, Memory::device), CUDA_SUCCESS;
}
CUresult cuMemHostAlloc(void** address, size_t bytes, unsigned) {
    OUTSIDE_CAPTURE();
    REQUIRE(bytes > 0);
    return *address = (void*)allocate(bytes, Memory::pinned), CUDA_SUCCESS;
}
CUresult cuMemHostGetDevicePointer(CUdeviceptr* address, void* host, unsigned) {
    IN_CONTEXT();
    REQUIRE(pinned(host, 1));
    return *address = CUdeviceptr(host), CUDA_SUCCESS;
}
CUresult cuMemFree(CUdeviceptr address) {
    OUTSIDE_CAPTURE();
    return release(address, Memory::device);
}
CUresult cuMemFreeHost(void* address) {
    OUTSIDE_CAPTURE();
    return release(CUdeviceptr(address), Memory::pinned);
}

CUresult cuMemsetD8Async(CUdeviceptr target, unsigned char value, size_t bytes, CUstream stream) {
    IN_CONTEXT();
    REQUIRE(holder(target, bytes));
    return enqueue(stream, [=] { std::memset((void*)target, value, bytes); });
}
CUresult cuMemcpyHtoDAsync(CUdeviceptr target, const void* source, size_t bytes, CUstream stream) {
    IN_CONTEXT();
    REQUIRE(holder(target, bytes) && pinned(source, bytes));  // from pageable memory, the copy would not overlap
    return enqueue(stream, [=] { std::memcpy((void*)target, source, bytes); });
}
CUresult cuMemcpyDtoHAsync(void* target, CUdeviceptr source, size_t bytes, CUstream stream) {
    IN_CONTEXT();
    REQUIRE(holder(source, bytes) && (pinned(target, bytes) || !holder(CUdeviceptr(target), 1)));
    return enqueue(stream, [=] { std::memcpy(target, (void*)source, bytes); });
}
CUresult cuMemcpyDtoDAsync(CUdeviceptr target, CUdeviceptr source, size_t bytes, CUstream stream) {
    IN_CONTEXT();
    REQUIRE(holder(target, bytes) && holder(source, bytes) && target != source);
    return enqueue(stream, [=] { std::memcpy((void*)target, (void*)source, bytes); });
}

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
    IN_CONTEXT();
    REQUIRE(flags == CU_STREAM_NON_BLOCKING);
    create(stream);
    streams.insert(*stream);
    return CUDA_SUCCESS;
}
CUresult cuStreamDestroy(CUstream stream) {
    IN_CONTEXT();
    streams.erase(stream);
    return destroy(stream);
}
CUresult cuStreamSynchronize(CUstream stream) {
    OUTSIDE_CAPTURE();
    REQUIRE(streams.contains(stream));
    stream->run_until(stream->queued());
    return CUDA_SUCCESS;
}
CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned) {
    OUTSIDE_CAPTURE();
    REQUIRE(handles.contains(event) && event->stream && event->stream != stream);
    return enqueue(stream, [recorded = *event] { recorded.wait(); });
}
CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void* data) {
    IN_CONTEXT();
    return enqueue(stream, [=] { function(data); });
}

CUresult cuEventCreate(CUevent* event, unsigned) {
    IN_CONTEXT();
    return create(event);
}
CUresult cuEventDestroy(CUevent event) {
    IN_CONTEXT();
    return destroy(event);
}
CUresult cuEventRecord(CUevent event, CUstream stream) {
    OUTSIDE_CAPTURE();
    REQUIRE(handles.contains(event) && streams.contains(stream));
    return *event = {stream, stream->queued()}, CUDA_SUCCESS;
}
CUresult cuEventSynchronize(CUevent event) {
    OUTSIDE_CAPTURE();
    REQUIRE(handles.contains(event));
    return event->wait(), CUDA_SUCCESS;
}

CUresult cuModuleLoadDataEx(CUmodule* module, const void* image, unsigned, CUjit_option*, void** values) {
    values[1] = values[3] = nullptr;  // the lengths of PyCUDA's two logs
    OUTSIDE_CAPTURE();
    REQUIRE(std::memcmp(image, "\177ELF", 4) == 0);
    return create(module);
}
CUresult cuModuleUnload(CUmodule module) {
    IN_CONTEXT();
    return destroy(module);
}
CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
    IN_CONTEXT();
    REQUIRE(handles.contains(module) && cuda_on_cpu::kernels.contains(name));
    return *function = new CUfunc_st{name}, CUDA_SUCCESS;
}
CUresult cuFuncSetBlockShape(CUfunction, int, int, int) { return CUDA_SUCCESS; }  // PyCUDA calls it before a launch
CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                        unsigned block_y, unsigned block_z, unsigned, CUstream stream, void** parameters, void** extra) {
    IN_CONTEXT();
    REQUIRE(!parameters && extra[0] == CU_LAUNCH_PARAM_BUFFER_POINTER && extra[2] == CU_LAUNCH_PARAM_BUFFER_SIZE);
    const std::string arguments((const char*)extra[1], *(size_t*)extra[3]);
    const cuda_on_cpu::Dim3 grid{grid_x, grid_y, grid_z}, block{block_x, block_y, block_z};
    return enqueue(stream, [=] {
        if (!cuda_on_cpu::launch_packed(function->name, grid, block, arguments.data(), arguments.size())) {
            refuse(function->name.c_str(), "a bad launch");
        }
    });
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode) {
    OUTSIDE_CAPTURE();
    REQUIRE(streams.contains(stream));
    capturing = stream;
    stream->capture_spoilt = false;
    return create(&stream->capture);
}
CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
    IN_CONTEXT();
    REQUIRE(stream == std::exchange(capturing, nullptr));
    *graph = std::exchange(stream->capture, nullptr);
    if (!stream->capture_spoilt) return CUDA_SUCCESS;
    destroy(std::exchange(*graph, nullptr));
    return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
}
CUresult cuGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph graph, unsigned long long) {
    IN_CONTEXT();
    REQUIRE(handles.contains(graph) && !graph->steps.empty());
    return create(executable, {*graph});
}
CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
    IN_CONTEXT();
    REQUIRE(handles.contains(executable));
    return enqueue(stream, [=] {
        if (!handles.contains(executable)) refuse("cuGraphLaunch", "the graph was destroyed before it ran");
        for (const Work& step : executable->steps) step();
    });
}
CUresult cuGraphDestroy(CUgraph graph) { return destroy(graph); }
CUresult cuGraphExecDestroy(CUgraphExec executable) { return destroy(executable); }

}  // extern "C"
