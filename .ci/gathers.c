// Preloaded under lavapipe, on processors with AVX2, to shorten its compiling.
//
// LLVM uses AVX2's gather only on processors where it is fast, which AMD's are not. Elsewhere each load in a shader
// becomes a branch for every lane. This answers llvm::sys::getHostCPUName() with a processor that gathers.

#include <stddef.h>

struct StringRef {
    const char *data;
    size_t length;
};

struct StringRef _ZN4llvm3sys14getHostCPUNameEv(void) {
    static const char name[] = "skylake";
    return (struct StringRef){name, sizeof name - 1};
}
