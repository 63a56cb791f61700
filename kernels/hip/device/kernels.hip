// Every kernel: its name, its lanes, its arguments and its body. `src/launch` chooses among them.
#include "attention_rows.h"
#include "embed.h"
#include "flash_dot.h"
#include "heads.h"
#include "matmul_dot.h"
#include "matvec.h"
#include "recurrent.h"
#include "routing.h"
#include "rowwise.h"
#ifdef HAS_WMMA
#include "flash_wmma.h"
#include "matmul_wmma.h"
#endif

namespace baton {

KERNEL(embed_rows, EMBED_LANES, Embed, embed)
KERNEL(along_rows, ROWWISE_LANES, Rowwise, rowwise)
KERNEL(write_heads, HEAD_LANES, Heads, heads)
KERNEL(route_rows, WAVE, Route, route)
KERNEL(group_pairs, GROUPING_LANES, Group, group)
KERNEL(convolve_tiles, CONVOLVE_LANES, Convolve, convolve)
KERNEL(recur_128, RECUR_LANES, Recur, recur<128>)
KERNEL(recur_256, RECUR_LANES, Recur, recur<256>)

#define MATVEC(Format, id, name) KERNEL(matvec_##name, 128, Matmul, matvec<Format>)
EACH_FORMAT(MATVEC)

#define MATMULS(KIND, name)                                             \
    KERNEL(matvecs_##name, 64, Matmul, matvecs<KIND>)                   \
    KERNEL(matmul_##name##_narrow, 256, Matmul, matmul_dot<KIND, 4, 2>) \
    KERNEL(matmul_##name##_wide, 256, Matmul, matmul_dot<KIND, 8, 4>)
MATMULS(FLOATS, floats)
MATMULS(GROUPS, groups)
MATMULS(SIDES, sides)

#define ATTENTIONS(TYPE, name)                                                          \
    KERNEL(attention_##name##_4, ATTENTION_LANES, Attention, attention_rows<TYPE, 4>)   \
    KERNEL(attention_##name##_8, ATTENTION_LANES, Attention, attention_rows<TYPE, 8>)
ATTENTIONS(CACHE_F32, f32)
ATTENTIONS(CACHE_F16, f16)
ATTENTIONS(CACHE_Q8_0, q8_0)
ATTENTIONS(CACHE_Q4_0, q4_0)

KERNEL(flash_dot_128, ATTENTION_LANES, Attention, flash<FlashDot, 128>)
KERNEL(flash_dot_256, ATTENTION_LANES, Attention, flash<FlashDot, 256>)

#ifdef HAS_WMMA
KERNEL(matmul_wmma_narrow, 128, Matmul, matmul_wmma<64, 32>)
KERNEL(matmul_wmma_wide, 256, Matmul, matmul_wmma<128, 128>)
KERNEL(flash_wmma_128, ATTENTION_LANES, Attention, flash<FlashWmma, 128>)
KERNEL(flash_wmma_256, ATTENTION_LANES, Attention, flash<FlashWmma, 256>)
#endif

}  // namespace baton
