// Reads buffers and launches from stdin, as cuda_on_cpu.py writes them, and prints the buffers after the launches.
// Each buffer is an allocation of exactly its own size, so AddressSanitizer sees any overrun.

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <span>

#include "cuda_on_cpu.hpp"

static void read_into(void* target, size_t bytes) {
    if (std::fread(target, 1, bytes, stdin) != bytes) std::abort();
}

template <typename Value>
static Value read_value() {
    Value value;
    read_into(&value, sizeof value);
    return value;
}

static std::string read_bytes() {
    std::string bytes(read_value<uint64_t>(), '\0');
    read_into(bytes.data(), bytes.size());
    return bytes;
}

int main() {
    std::vector<std::vector<char>> buffers(read_value<uint64_t>());
    for (auto& buffer : buffers) {
        const std::string bytes = read_bytes();
        buffer = std::vector<char>(bytes.begin(), bytes.end());
    }
    for (auto launches = read_value<uint64_t>(); launches > 0; --launches) {
        const std::string name = read_bytes();
        const auto grid = read_value<cuda_on_cpu::Dim3>(), block = read_value<cuda_on_cpu::Dim3>();
        std::string arguments = read_bytes();
        // Pointers come first, each as a buffer's number in its high half and an offset in its low half.
        for (uint64_t& pointer : std::span(reinterpret_cast<uint64_t*>(arguments.data()), read_value<uint64_t>())) {
            pointer = reinterpret_cast<uint64_t>(buffers.at(pointer >> 32).data() + uint32_t(pointer));
        }
        if (!cuda_on_cpu::launch_packed(name, grid, block, arguments.data(), arguments.size())) {
            std::fprintf(stderr, "%s could not be launched, or its threads parted at a barrier\n", name.c_str());
            return 1;
        }
    }
    for (const auto& buffer : buffers) std::fwrite(buffer.data(), 1, buffer.size(), stdout);
}
