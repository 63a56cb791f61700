// How the stand-in runtime finds and starts a kernel that was compiled for the host.
#pragma once
#include <cstdio>
#include <cstdlib>

#define EXPORT extern "C" __attribute__((visibility("default")))

struct Kernel {
    const char* name;
    unsigned lanes, argument_bytes;
    void (*run)(const void* arguments, const unsigned first[3], const unsigned count[3], bool skips_first);
};

// What a card would answer with a fault or with wrong results.
inline void require(bool holds, const char* subject, const char* otherwise) {
    if (holds) return;
    std::fprintf(stderr, "stand-in HIP runtime: %s %s\n", subject, otherwise);
    std::abort();
}
