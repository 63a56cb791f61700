// The card's own sources, compiled for the host as one family of chips. Each kernel is exported under its name.
#include "builtins.h"

#define DEVICE inline
#define SHARED __attribute__((section("shared_memory"))) static
#define GLOBAL
#define UNROLL
#define KERNEL(name, lane_count, Arguments, ...)                                                            \
    static void run_##name(const void* given, const unsigned first[3], const unsigned count[3], bool skips) { \
        static Arguments arguments;                                                                         \
        static Workgroup origin;                                                                            \
        std::lock_guard<std::mutex> alone(lanes::running);                                                  \
        std::memcpy(&arguments, given, sizeof arguments);                                                   \
        origin = {first[0], first[1], first[2]};                                                            \
        lanes::kernel = #name;                                                                              \
        lanes::body = [] { __VA_ARGS__(arguments, workgroup_after(origin)); };                              \
        lanes::run_grid(count, lane_count, skips);                                                          \
    }                                                                                                       \
    EXPORT const Kernel name = {#name, lane_count, sizeof(Arguments), run_##name};

#include "../device/kernels.hip"
