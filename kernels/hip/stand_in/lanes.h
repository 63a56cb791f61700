// Runs a workgroup on the host, with a fiber for each lane.
//
// A wave's lanes take turns from one meeting to the next, and a wave runs alone until its next barrier. The order of
// the waves alternates, so a barrier that is missing gives wrong results. Lanes that part ways end the process.
#pragma once
#include <cstring>
#include <mutex>
#include <utility>

#include "kernel.h"

namespace lanes {

#ifdef __GFX9__
constexpr unsigned WAVE = 64;
#else
constexpr unsigned WAVE = 32;
#endif
constexpr unsigned MOST = 256;
// No multiple of a page, so that the stacks do not share sets of the cache.
constexpr unsigned STACK_BYTES = (32 << 10) + 320;

enum Meeting { BARRIER = -1, END = -2, MATRIX_PRODUCT = -3, WAVE_BARRIER = -4 };

inline std::mutex running;
inline const char* kernel;
inline void (*body)();
inline unsigned workgroup[3], current, exchanges;
inline int meeting;
inline void *stack_pointers[MOST], *scheduler;
alignas(64) inline char stacks[MOST][STACK_BYTES];

__attribute__((naked, noinline)) inline void switch_stacks(void**, void*) {
    asm("push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
        "mov %rsp, (%rdi); mov %rsi, %rsp\n"
        "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp; ret");
}

// Returns once every lane of the wave, or for a barrier of the workgroup, has come to the same kind of meeting.
inline void meet(int kind) {
    unsigned own = current;
    if (own % WAVE == 0) meeting = kind;
    require(meeting == kind, kernel, "has lanes of one wave that part ways");
    if (++current % WAVE == 0) {
        if (kind == BARRIER || kind == END) return switch_stacks(&stack_pointers[own], scheduler);
        current -= WAVE;
        exchanges++;
    }
    switch_stacks(&stack_pointers[own], stack_pointers[current]);
}

// Gives what each lane of the wave offered. The first lanes make their next offers while the last still read.
template <class T> __attribute__((always_inline)) inline const T* exchange(int kind, const T& offer) {
    static T offers[2][WAVE];
    T* round = offers[exchanges % 2];
    round[current % WAVE] = offer;
    meet(kind);
    return round;
}

inline void start() {
    body();
    meet(END);
}

inline void run_workgroup(unsigned count) {
    static bool is_backwards;
    is_backwards = !is_backwards;
    for (unsigned lane = 0; lane < count; lane++) {
        // Six registers, where to go, and the place of a return address.
        void** top = reinterpret_cast<void**>(stacks[lane] + STACK_BYTES) - 8;
        top[6] = reinterpret_cast<void*>(start);
        stack_pointers[lane] = top;
    }
    for (unsigned waves = count / WAVE, ended = 0; ended == 0;) {
        for (unsigned nth = 0; nth < waves; nth++) {
            current = (is_backwards ? waves - 1 - nth : nth) * WAVE;
            switch_stacks(&scheduler, stack_pointers[current]);
            ended += meeting == END;
        }
        require(ended % waves == 0, kernel, "has waves that miss a barrier");
    }
}

extern "C" char __start_shared_memory[], __stop_shared_memory[];

// Shared memory starts as NaN.
inline void run_grid(const unsigned count[3], unsigned lanes, bool skips_first) {
    std::memset(__start_shared_memory, 0xFF, __stop_shared_memory - __start_shared_memory);
    for (workgroup[2] = 0; workgroup[2] < count[2]; workgroup[2]++) {
        for (workgroup[1] = 0; workgroup[1] < count[1]; workgroup[1]++) {
            for (workgroup[0] = 0; workgroup[0] < count[0]; workgroup[0]++) {
                if (!std::exchange(skips_first, false)) run_workgroup(lanes);
            }
        }
    }
}

}  // namespace lanes
